import type { Queue, QueueOptions } from 'bullmq';
import { runDetached } from '../context/detached.js';
import { RetryConfigError } from '../settings/setting.js';
import { NoAnswerError, SendQueue } from '../time/send-queue.js';
import { within } from '../time/within.js';
import { Database } from '../transaction/joined-transaction.js';
import type { Query } from '../transaction/sql.js';
import {
  CONFIRM_WITHIN_MS,
  type Backend,
  type NewJob,
  type ProducerLink,
  type ReportFault,
} from './backends/backend.js';
import { DeferredQueueError } from './deferred-queue.error.js';

const MOST_MS_TO_AWAIT_CONNECTION = 2000;

/** The queue that the module's options name. */
interface Destination {
  readonly name: string;
  readonly backend: Backend;
  readonly onFault: ReportFault;
}

/** Sends commands to the queue. Each is confirmed in its turn or fails with `DeferredQueueError`. */
export class Producer {
  private destination: Destination | undefined;
  private onConfigured!: () => void;
  /** For commands given during boot, before the module had its options. */
  private readonly configured = new Promise<void>((resolve) => (this.onConfigured = resolve));
  private readonly sendQueue = new SendQueue(CONFIRM_WITHIN_MS);
  /** Opened on first use, so that an app which fails at start-up leaves no connection behind. */
  private opened: { link: ProducerLink; queue: Queue } | undefined;
  private disconnected = false;
  private readonly pending = new Set<Promise<unknown>>();
  private closed = false;

  readonly database = new Database(() =>
    runDetached(() => this.send(() => this.opened!.link.identify!())).catch(({ cause }: Error) => {
      throw new DeferredQueueError(false, cause as Error);
    }),
  );

  get queue(): Queue {
    return (this.opened ?? this.open()).queue;
  }

  sendTo(destination: Destination): void {
    this.destination = destination;
    this.onConfigured();
  }

  /** For a user's transaction. */
  queryFor(job: NewJob): Promise<[Query, unknown[]]> {
    const { name, backend } = this.destination!;
    if (backend.queryFor) return backend.queryFor(name, job);
    throw new RetryConfigError(
      `${job[0]} was called in a joined transaction, but its queue is on Redis. Give DeferredRetryModule postgres in place of redis, or make the call after the commit.`,
    );
  }

  /** For a call that is made during boot. */
  whenConfigured(): Promise<void> {
    return this.sendQueue
      .send(() => this.configured)
      .catch((cause: Error) => {
        throw new DeferredQueueError(false, cause);
      });
  }

  /** A user's commands on `queue` fail without one. Never rejects, and an outage ends the wait. */
  async awaitConnection(): Promise<void> {
    const connected = this.open().link.whenConnected(async () => {});
    await within(MOST_MS_TO_AWAIT_CONNECTION, connected, () => {}).catch(() => {});
  }

  // No `await`: on Node 20, each promise of a process with async context is dear.
  send<T>(command: (queue: Queue) => Promise<T>, priority = 0): Promise<T> {
    let sentOn: ProducerLink | undefined;
    let failure: Error | undefined;

    // The options or a connection may come after the caller was told that nothing will be stored.
    const begin = (): Promise<T> => {
      if (failure) throw failure;
      const { link, queue } = this.open();
      return link.whenConnected(() => {
        if (failure) throw failure;
        sentOn = link;
        return command(queue);
      });
    };
    const confirmation: Promise<T> = this.sendQueue
      .send(this.destination ? begin : () => this.configured.then(begin), priority)
      .then(
        (result) => {
          this.settle(confirmation);
          return result;
        },
        (cause: Error) => {
          failure = cause;
          if (cause instanceof NoAnswerError) sentOn?.reconnect?.();
          this.settle(confirmation);
          // ioredis lists the command's arguments, and so the job's, and Nest logs an error's cause.
          Reflect.deleteProperty(cause, 'command');
          this.destination?.onFault(cause);
          throw new DeferredQueueError(sentOn?.provesNothingWritten(cause) === false, cause);
        },
      );
    this.pending.add(confirmation);
    return confirmation;
  }

  /** Nest may run other shutdown hooks after ours. Their commands connect for as long as they take. */
  async close(): Promise<void> {
    this.closed = true;
    this.disconnectIfIdle();
    await Promise.allSettled(this.pending);
  }

  open(): { link: ProducerLink; queue: Queue } {
    if (this.opened && !this.disconnected) return this.opened;
    const { name, backend, onFault } = this.destination!;
    const link = backend.forProducer();
    const queue = new backend.bullmq.Queue(
      name,
      link.options as QueueOptions,
      link.factory as never,
    );
    queue.on('error', onFault);
    this.disconnected = false;
    return (this.opened = { link, queue });
  }

  private settle(confirmation: Promise<unknown>): void {
    this.pending.delete(confirmation);
    if (this.closed) this.disconnectIfIdle();
  }

  private disconnectIfIdle(): void {
    if (this.pending.size > 0 || this.disconnected) return;
    this.disconnected = true;
    this.opened?.link.destroy();
  }
}
