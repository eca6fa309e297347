import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { destroyFirst } from '../nest/shutdown.module.js';
import { DEFERRED_QUEUE, type DeferredQueue } from './deferred-queue.js';

/** Jobs use the app's providers, so the worker starts after all of them and stops before any. */
@Module({})
export class DeferredWorkerModule implements OnApplicationBootstrap, OnModuleDestroy {
  constructor(
    @Inject(DEFERRED_QUEUE) private readonly queue: DeferredQueue,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    destroyFirst(modules, DeferredWorkerModule);
  }

  onApplicationBootstrap(): void {
    this.queue.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.queue.stopWorking();
  }
}
