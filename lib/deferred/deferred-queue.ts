import { Logger } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Job } from 'bullmq';
import type { Runtime } from '../context/runtime.js';
import { shared } from '../settings/shared.js';
import type { Binding } from '../nest/binding.js';
import { ownerOf } from '../nest/decorated-method.js';
import { FaultLog } from '../metrics/fault-log.js';
import { RetryConfigError } from '../settings/setting.js';
import { currentTransaction } from '../transaction/join.js';
import type { Backend } from './backends/backend.js';
import { loadBullmq } from './backends/load-bullmq.js';
import { loadPostgresBackend } from './backends/postgres-backend.js';
import { loadRedisBackend } from './backends/redis-backend.js';
import { startConsumer, type Consumer } from './consumer.js';
import type { DeferredMethod } from './deferred-method.js';
import type { QueueSettings } from './deferred-retry.options.js';
import { enqueue } from './enqueue.js';
import { Handlers, nameDuringBoot } from './handlers.js';
import { saveContext } from './job-context.js';
import { Producer } from './producer.js';
import type { Handler } from './run-job.js';
import { hasContext, hasKnownFormat, toJobData, type Progress } from './stored-job.js';

export const DEFERRED_QUEUE = Symbol.for('nestjs-retryable.deferred-queue');

export const queuesByApp = shared('deferred-queues', () => new WeakMap<Runtime, DeferredQueue>());

/** An app's queue: stores calls to its `@Deferred` methods, and runs them. */
export class DeferredQueue {
  readonly producer = new Producer();
  private configured: { settings: QueueSettings; backend: Backend } | undefined;
  private readonly log = new FaultLog((line) =>
    new Logger('Deferred').warn(`Queue '${this.configured!.settings.queue}': ${line}`),
  );
  private readonly onFault = ({ code, message }: NodeJS.ErrnoException): void =>
    this.log.report(`The backend reports: ${message || code}`, undefined, code);
  /** Known once all providers have been made. */
  private handlers: Handlers | undefined;
  private consumer: Consumer | undefined;

  private constructor(
    private readonly app: Binding,
    private readonly modules: ModulesContainer,
  ) {}

  /** Does not wait for the options, so that a call made during boot finds the queue. */
  static create(this: void, app: Binding | undefined, modules: ModulesContainer): DeferredQueue {
    if (!app) {
      throw new RetryConfigError(
        'DeferredRetryModule needs RetryModule, which tells it when a retry would repeat a write. Import RetryModule.forRoot() beside it.',
      );
    }
    if (queuesByApp.has(app.runtime)) {
      throw new RetryConfigError('DeferredRetryModule.forRoot is imported twice. Import it once.');
    }
    const queue = new DeferredQueue(app, modules);
    queuesByApp.set(app.runtime, queue);
    return queue;
  }

  async configure(settings: QueueSettings): Promise<this> {
    const bullmq = await loadBullmq(settings.redis ? 'redis' : 'postgres');
    const backend = await (settings.redis
      ? loadRedisBackend(bullmq, settings.redis)
      : loadPostgresBackend(bullmq, settings.postgres!, this.onFault));
    this.configured = { settings, backend };
    this.producer.sendTo({ name: settings.queue, backend, onFault: this.onFault });
    return this;
  }

  store(instance: object, method: DeferredMethod, args: unknown[]): Promise<void> {
    const name = this.nameOf(instance, method);
    if (name === undefined) {
      throw new RetryConfigError(
        `${method.site.nameIn(instance && ownerOf(instance))} was called on an object that is not one of the app's providers, so no worker could run it. Inject the class, and call the method on that instance.`,
      );
    }
    const data = toJobData(name, args);
    const store = (): Promise<void> => {
      const { context, transaction } = this.configured!.settings;
      const whole = saveContext(data, name, this.app.runtime, context);
      return enqueue(this.producer, name, whole, currentTransaction(transaction));
    };
    return this.configured ? store() : this.producer.whenConfigured().then(store);
  }

  /** Throws if a method could not be run by a worker. For when all providers have been made. */
  check(): void {
    this.handlers ??= new Handlers(this.modules);
  }

  async start(): Promise<void> {
    const { settings, backend } = this.configured!;
    this.check();
    this.producer.open();
    // Else the first transactions wait for a connection of ours, which a full pooler cannot give
    // until they end. A failure is logged, and the first of them asks again.
    if (backend.queryFor) this.producer.database.identify().catch(() => {});
    if (settings.worker) {
      this.consumer = startConsumer(backend, settings, {
        handlerOf: (job) => this.handlerOf(job),
        onDeadLetter: (job, progress) => this.announce(job, progress),
        onFault: this.onFault,
      });
    }
    if (settings.redis) await this.producer.awaitConnection();
  }

  async stopWorking(): Promise<void> {
    // Calls that wait in process must not go on waiting while the jobs finish.
    void this.app.runtime.close();
    await this.consumer?.stop();
  }

  private nameOf(instance: object, method: DeferredMethod): string | undefined {
    if (!this.handlers) return nameDuringBoot(this.modules, instance, method);
    // Its module may have been loaded lazily.
    if (!this.handlers.of(instance, method)) this.handlers = new Handlers(this.modules);
    return this.handlers.of(instance, method)?.name;
  }

  private handlerOf(job: Job): Handler | undefined {
    const { context } = this.configured!.settings;
    const handler = this.handlers!.named(job.name);
    let why = `no @Deferred method here is named ${JSON.stringify(job.name)}`;
    if (!hasKnownFormat(job)) why = 'its format is not version 1 or 2';
    else if (hasContext(job) && !context)
      why = 'it has a context, and DeferredRetryModule here has none to restore it';
    else if (handler) return { ...handler, context };
    this.log.report(`Job ${job.id} is left for another worker: ${why}.`, undefined, why);
    return undefined;
  }

  private announce(job: Job, { attempts, reason, error }: Progress): void {
    const { message: _message, stack: _stack, ...summary } = error!;
    this.app.runtime.events.emit({
      type: 'deadLetter',
      method: this.handlers!.named(job.name)?.plan.name ?? job.name,
      jobId: job.id!,
      attempts,
      reason: reason!,
      error: summary,
    });
  }
}
