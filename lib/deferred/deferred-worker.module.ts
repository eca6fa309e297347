import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { destroyFirst, setDistance } from '../instrument/nest-core/module-order.js';
import { DEFERRED_QUEUE, type DeferredQueue } from './deferred-queue.js';

// Jobs use the app's providers, so the worker starts after all of them and stops before any. That
// takes two modules, since Nest 10 starts and destroys modules in the same order.

@Module({})
export class WorkerStartModule implements OnApplicationBootstrap {
  constructor(
    @Inject(DEFERRED_QUEUE) private readonly queue: DeferredQueue,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Nest starts the modules farthest from the root first.
    setDistance(modules, WorkerStartModule, -1);
  }

  onApplicationBootstrap(): Promise<void> {
    return this.queue.start();
  }
}

@Module({})
export class WorkerStopModule implements OnModuleDestroy {
  constructor(
    @Inject(DEFERRED_QUEUE) private readonly queue: DeferredQueue,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    destroyFirst(modules, WorkerStopModule);
  }

  onModuleDestroy(): Promise<void> {
    return this.queue.stopWorking();
  }
}
