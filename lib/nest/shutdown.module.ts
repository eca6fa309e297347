import { Inject, Module, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Binding } from './binding.js';
import { APP_BINDING } from './tokens.js';

/**
 * Ends the app's waits before any other shutdown hook runs, since one of those may await a waiting
 * call. Nest has no earlier hook, but it destroys the modules nearest to the root first.
 */
@Module({})
export class ShutdownModule implements OnModuleDestroy {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    for (const module of modules.values()) {
      if (module.metatype === ShutdownModule) module.distance = -1;
    }
  }

  onModuleDestroy(): void {
    this.app.runtime.close();
  }
}
