import type { ModulesContainer } from '@nestjs/core';
import type { Job } from 'bullmq';
import type { Runtime } from '../engine/runtime.js';
import { shared } from '../engine/shared.js';
import type { DeadLetterMade } from '../metrics/events.js';
import type { Binding } from '../nest/binding.js';
import { ownerOf } from '../nest/decorated-method.js';
import { RetryConfigError } from '../settings/setting.js';
import type { Backend } from './backends/backend.js';
import { loadPeer } from '../settings/load-peer.js';
import { loadPostgresBackend } from './backends/postgres-backend.js';
import { loadRedisBackend } from './backends/redis-backend.js';
import { startConsumer, type Consumer } from './consumer.js';
import type { DeferredMethod } from './deferred-method.js';
import type { QueueSettings } from './deferred-retry.options.js';
import { enqueue } from './enqueue.js';
import { Handlers } from './handlers.js';
import { Producer } from './producer.js';
import { QueueLog } from './queue-log.js';
import { runJob } from './run-job.js';
import type { Progress } from './stored-job.js';

export const DEFERRED_QUEUE = Symbol.for('nestjs-retryable.deferred-queue');

export const queuesByApp = shared('deferred-queues', () => new WeakMap<Runtime, DeferredQueue>());

/** An app's queue: stores calls to its `@Deferred` methods, and runs them. */
export class DeferredQueue {
  readonly producer: Producer;
  private handlers: Handlers | undefined;
  private checked = false;
  private consumer: Consumer | undefined;

  private constructor(
    private readonly settings: QueueSettings,
    private readonly backend: Backend,
    private readonly log: QueueLog,
    private readonly app: Binding,
    private readonly modules: ModulesContainer,
  ) {
    this.producer = new Producer(settings.queue, backend, log);
  }

  static async create(
    this: void,
    settings: QueueSettings,
    app: Binding | undefined,
    modules: ModulesContainer,
  ): Promise<DeferredQueue> {
    if (!app) {
      throw new RetryConfigError(
        'DeferredRetryModule needs RetryModule, which tells it when a retry would repeat a write. Import RetryModule.forRoot() beside it.',
      );
    }
    const log = new QueueLog(settings.queue);
    const bullmq = await loadPeer('DeferredRetryModule', 'bullmq', () => import('bullmq'));
    const backend = await (settings.redis
      ? loadRedisBackend(bullmq, settings.redis)
      : loadPostgresBackend(bullmq, settings.postgres!, log.backendFault));
    if (queuesByApp.has(app.runtime)) {
      throw new RetryConfigError('DeferredRetryModule.forRoot is imported twice. Import it once.');
    }
    const queue = new DeferredQueue(settings, backend, log, app, modules);
    queuesByApp.set(app.runtime, queue);
    return queue;
  }

  store(instance: object, method: DeferredMethod, args: unknown[]): Promise<void> {
    // A call may come before start-up has looked for the methods.
    const handler = this.handlers?.of(instance, method) ?? this.findHandlers().of(instance, method);
    if (!handler) {
      throw new RetryConfigError(
        `${method.site.nameIn(instance && ownerOf(instance))} was called on an object that is not one of the app's providers, so no worker could run it. Inject the class, and call the method on that instance.`,
      );
    }
    return enqueue(this.producer, handler.name, args);
  }

  /** Throws if a method could not be run by a worker. For when all providers have been made. */
  check(): void {
    if (!this.checked) this.findHandlers();
    this.checked = true;
  }

  start(): void {
    this.check();
    this.producer.open();
    if (!this.settings.worker) return;
    this.consumer = startConsumer(this.backend, this.settings, {
      run: (job) => runJob(job, this.handlers!.named(job.name), this.log),
      onDeadLetter: (job, progress) => this.announce(job, progress),
      onFault: this.log.backendFault,
    });
  }

  async stopWorking(): Promise<void> {
    // Calls that wait in process must not go on waiting while the jobs finish.
    this.app.runtime.close();
    await this.consumer?.stop();
  }

  private findHandlers(): Handlers {
    return (this.handlers = new Handlers(this.modules));
  }

  private announce(job: Job, { attempts, reason, error }: Progress): void {
    const { message: _message, stack: _stack, ...summary } = error!;
    const event: DeadLetterMade = {
      type: 'deadLetter',
      method: this.handlers!.named(job.name)?.plan.name ?? job.name,
      jobId: job.id!,
      attempts,
      reason: reason!,
      error: summary,
    };
    this.log.deadLetter(event);
    this.app.runtime.events.emit(event);
  }
}
