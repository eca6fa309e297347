import {
  Inject,
  Module,
  type DynamicModule,
  type ModuleMetadata,
  type OnApplicationShutdown,
  type Provider,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { asyncProviders, type AsyncOptions } from '../nest/async-options.js';
import { APP_BINDING } from '../nest/tokens.js';
import { DEFERRED_QUEUE, DeferredQueue } from './deferred-queue.js';
import {
  readQueueSettings,
  type DeferredRetryModuleOptions,
  type QueueSettings,
} from './deferred-retry.options.js';
import { DeferredRetryService } from './deferred-retry.service.js';
import { WorkerStartModule, WorkerStopModule } from './deferred-worker.module.js';

export interface DeferredRetryOptionsFactory {
  createDeferredRetryOptions(): DeferredRetryModuleOptions | Promise<DeferredRetryModuleOptions>;
}

export type DeferredRetryModuleAsyncOptions = AsyncOptions<
  DeferredRetryModuleOptions,
  DeferredRetryOptionsFactory
>;

const QUEUE_SETTINGS = Symbol.for('nestjs-retryable.deferred-settings');
const UNCONFIGURED_QUEUE = Symbol.for('nestjs-retryable.unconfigured-deferred-queue');

@Module({})
export class DeferredRetryModule implements OnApplicationShutdown {
  /** @internal */
  constructor(@Inject(DEFERRED_QUEUE) private readonly queue: DeferredQueue) {}

  /** Gives the app's `@Deferred` methods their queue. Import it once, beside `RetryModule.forRoot`. */
  static forRoot(options: DeferredRetryModuleOptions): DynamicModule {
    return rootModule([{ provide: QUEUE_SETTINGS, useFactory: () => readQueueSettings(options) }]);
  }

  static forRootAsync(options: DeferredRetryModuleAsyncOptions): DynamicModule {
    const providers = asyncProviders(
      'DeferredRetryModule.forRootAsync',
      QUEUE_SETTINGS,
      options,
      'createDeferredRetryOptions',
      readQueueSettings,
    );
    return rootModule(providers, options.imports);
  }

  /** The last hook, so that requests in flight and other hooks can still store jobs. */
  onApplicationShutdown(): Promise<void> {
    return this.queue.producer.close();
  }
}

function rootModule(settings: Provider[], imports: ModuleMetadata['imports'] = []): DynamicModule {
  return {
    module: DeferredRetryModule,
    global: true,
    imports: [...imports, WorkerStartModule, WorkerStopModule],
    providers: [
      ...settings,
      {
        provide: DEFERRED_QUEUE,
        inject: [UNCONFIGURED_QUEUE, QUEUE_SETTINGS],
        useFactory: (queue: DeferredQueue, given: QueueSettings) => queue.configure(given),
      },
      {
        provide: UNCONFIGURED_QUEUE,
        inject: [{ token: APP_BINDING, optional: true }, ModulesContainer],
        useFactory: DeferredQueue.create,
      },
      DeferredRetryService,
    ],
    exports: [DEFERRED_QUEUE, DeferredRetryService],
  };
}
