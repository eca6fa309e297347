import type { Queue, QueueOptions } from 'bullmq';
import { CONFIRM_WITHIN_MS, type Backend, type ProducerLink } from './backends/backend.js';
import { DeferredQueueError } from './deferred-queue.error.js';
import type { QueueLog } from './queue-log.js';

/** Sends commands to the queue. Each is confirmed in time or fails with `DeferredQueueError`. */
export class Producer {
  /** Opened on first use, so that an app which fails at start-up leaves no connection behind. */
  private opened: { link: ProducerLink; queue: Queue } | undefined;
  private readonly pending = new Set<Promise<unknown>>();
  private closed = false;

  constructor(
    private readonly name: string,
    private readonly backend: Backend,
    private readonly log: QueueLog,
  ) {}

  get queue(): Queue {
    return this.open().queue;
  }

  // One promise and no `await`: on Node 20, each promise of a process with async context is dear.
  send<T>(command: (queue: Queue) => Promise<T>): Promise<T> {
    if (this.closed) {
      return Promise.reject(new DeferredQueueError(false, new Error('The app has closed')));
    }
    const { link, queue } = this.open();
    let sent = false;
    const confirmation = new Promise<T>((resolve, reject) => {
      const settle = (): boolean => {
        clearTimeout(limit);
        return this.pending.delete(confirmation);
      };
      const fail = (cause: Error): void => {
        if (!settle()) return;
        this.log.backendFault(cause);
        reject(new DeferredQueueError(sent && !link.provesNothingWritten(cause), cause));
      };
      const transmit = (): void => {
        sent = true;
        command(queue).then((result) => settle() && resolve(result), fail);
      };
      const limit = setTimeout(
        () => fail(new Error(`No answer within ${CONFIRM_WITHIN_MS} ms`)),
        CONFIRM_WITHIN_MS,
      );
      const connecting = link.connected();
      if (connecting) connecting.then(() => this.pending.has(confirmation) && transmit(), fail);
      else transmit();
    });
    this.pending.add(confirmation);
    return confirmation;
  }

  async close(): Promise<void> {
    this.closed = true;
    await Promise.allSettled(this.pending);
    this.opened?.link.destroy();
  }

  open(): { link: ProducerLink; queue: Queue } {
    if (this.opened) return this.opened;
    const link = this.backend.forProducer();
    const { bullmq } = this.backend;
    const queue = new bullmq.Queue(this.name, link.options as QueueOptions, link.factory as never);
    queue.on('error', this.log.backendFault);
    return (this.opened = { link, queue });
  }
}
