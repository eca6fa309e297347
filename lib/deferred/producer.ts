import type { Queue, QueueOptions } from 'bullmq';
import { CONFIRM_WITHIN_MS, type Backend, type ProducerLink } from './backends/backend.js';
import { DeferredQueueError } from './deferred-queue.error.js';
import type { QueueLog } from './queue-log.js';

/** The queue that the module's options name. */
export interface Destination {
  readonly name: string;
  readonly backend: Backend;
  readonly log: QueueLog;
}

/** Sends commands to the queue. Each is confirmed in time or fails with `DeferredQueueError`. */
export class Producer {
  private destination: Destination | undefined;
  /** Commands given during boot, before the module had its options. */
  private readonly early: (() => void)[] = [];
  /** Opened on first use, so that an app which fails at start-up leaves no connection behind. */
  private opened: { link: ProducerLink; queue: Queue } | undefined;
  private disconnected = false;
  private readonly pending = new Set<Promise<unknown>>();
  private closed = false;

  get queue(): Queue {
    return (this.opened ?? this.open()).queue;
  }

  sendTo(destination: Destination): void {
    this.destination = destination;
    for (const begin of this.early.splice(0)) begin();
  }

  // One promise and no `await`: on Node 20, each promise of a process with async context is dear.
  send<T>(command: (queue: Queue) => Promise<T>): Promise<T> {
    let resolve: (result: T) => void;
    let reject: (error: Error) => void;
    const confirmation = new Promise<T>((...settlers) => ([resolve, reject] = settlers));
    let sentOn: ProducerLink | undefined;

    const settle = (): boolean => {
      clearTimeout(limit);
      const wasPending = this.pending.delete(confirmation);
      if (this.closed) this.disconnectIfIdle();
      return wasPending;
    };
    const fail = (cause: Error): void => {
      if (!settle()) return;
      // ioredis lists the command's arguments, and so the job's, and Nest logs an error's cause.
      Reflect.deleteProperty(cause, 'command');
      this.destination?.log.backendFault(cause);
      reject(new DeferredQueueError(sentOn?.provesNothingWritten(cause) === false, cause));
    };
    const transmit = (): void => {
      const { link, queue } = this.opened!;
      sentOn = link;
      command(queue).then((result) => settle() && resolve(result), fail);
    };
    const begin = (): void => {
      if (!this.pending.has(confirmation)) return;
      try {
        const connecting = this.open().link.connected();
        if (connecting) connecting.then(() => this.pending.has(confirmation) && transmit(), fail);
        else transmit();
      } catch (cause) {
        fail(cause as Error);
      }
    };

    const limit = setTimeout(
      () => fail(new Error(`No answer within ${CONFIRM_WITHIN_MS} ms`)),
      CONFIRM_WITHIN_MS,
    );
    this.pending.add(confirmation);
    if (this.destination) begin();
    else this.early.push(begin);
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
    const { name, backend, log } = this.destination!;
    const link = backend.forProducer();
    const queue = new backend.bullmq.Queue(
      name,
      link.options as QueueOptions,
      link.factory as never,
    );
    queue.on('error', log.backendFault);
    this.disconnected = false;
    return (this.opened = { link, queue });
  }

  private disconnectIfIdle(): void {
    if (this.pending.size > 0 || this.disconnected) return;
    this.disconnected = true;
    this.opened?.link.destroy();
  }
}
