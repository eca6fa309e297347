import { Inject, Module, type OnApplicationShutdown, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { destroyFirst } from '../instrument/nest-core/module-order.js';
import { runtimeByModules } from '../instrument/nest-core/runtime-by-modules.js';
import { RECORD_KEEPER, type RecordKeeper } from './record-keeper.js';

/** Has results stored before any hook of the app can close the store's client. */
@Module({})
export class IdempotencyShutdownModule implements OnModuleDestroy, OnApplicationShutdown {
  constructor(
    @Inject(RECORD_KEEPER) private readonly keeper: RecordKeeper,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
  ) {
    destroyFirst(modules, IdempotencyShutdownModule);
  }

  onModuleDestroy(): Promise<void> {
    // A method must not go on waiting for a retry while the app waits for it.
    void runtimeByModules.get(this.modules)?.close();
    return this.keeper.drain();
  }

  /** The server has taken requests until now. */
  onApplicationShutdown(): Promise<void> {
    return this.keeper.close();
  }
}
