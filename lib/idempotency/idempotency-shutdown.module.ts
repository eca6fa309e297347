import {
  Inject,
  Module,
  Optional,
  type OnApplicationShutdown,
  type OnModuleDestroy,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../nest/binding.js';
import { destroyFirst } from '../instrument/nest-core/module-order.js';
import { APP_BINDING } from '../nest/tokens.js';
import { RECORD_KEEPER, type RecordKeeper } from './record-keeper.js';

/** Has results stored before any hook of the app can close the store's client. */
@Module({})
export class IdempotencyShutdownModule implements OnModuleDestroy, OnApplicationShutdown {
  constructor(
    @Inject(RECORD_KEEPER) private readonly keeper: RecordKeeper,
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Optional() @Inject(APP_BINDING) private readonly app?: Binding,
  ) {
    destroyFirst(modules, IdempotencyShutdownModule);
  }

  onModuleDestroy(): Promise<void> {
    // A method must not go on waiting for a retry while the app waits for it.
    this.app?.runtime.close();
    return this.keeper.drain();
  }

  /** The server has taken requests until now. */
  onApplicationShutdown(): Promise<void> {
    return this.keeper.close();
  }
}
