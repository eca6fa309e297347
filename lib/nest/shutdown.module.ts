import { Inject, Module, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Binding } from './binding.js';
import { APP_BINDING } from './tokens.js';

/** Nest has no hook before `onModuleDestroy`, but it destroys the modules nearest the root first. */
export function destroyFirst(modules: ModulesContainer, type: object): void {
  for (const module of modules.values()) {
    if (module.metatype === type) module.distance = -1;
  }
}

/** Ends the app's waits before any other shutdown hook runs, since one may await a waiting call. */
@Module({})
export class ShutdownModule implements OnModuleDestroy {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    destroyFirst(modules, ShutdownModule);
  }

  onModuleDestroy(): void {
    this.app.runtime.close();
  }
}
