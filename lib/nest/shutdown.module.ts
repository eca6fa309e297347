import { Inject, Module, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { moduleOrder } from '../instrument/nest-core/module-order.js';
import { install } from '../instrument/registry.js';
import type { Binding } from './binding.js';
import { APP_BINDING } from './tokens.js';

/** Ends the app's waits before any other shutdown hook runs, since one may await a waiting call. */
@Module({})
export class ShutdownModule implements OnModuleDestroy {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    install(app.runtime, moduleOrder, { modules, first: ShutdownModule });
  }

  onModuleDestroy(): Promise<void> {
    return this.app.runtime.close();
  }
}
