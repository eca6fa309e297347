import type { Queue, QueueOptions } from 'bullmq';
import { CONFIRM_WITHIN_MS, type Backend, type ProducerLink } from './backends/backend.js';
import { DeferredQueueError } from './deferred-queue.error.js';
import type { QueueLog } from './queue-log.js';
import { within } from './within.js';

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

  async send<T>(command: (queue: Queue) => Promise<T>): Promise<T> {
    if (this.closed) throw new DeferredQueueError(false, new Error('The app has closed'));
    const { link, queue } = this.open();
    let sent = false;
    let givenUp = false;
    const sendOnceConnected = async (): Promise<T> => {
      await link.connected();
      sent = !givenUp;
      return sent ? command(queue) : noAnswer();
    };
    const confirmation = within(CONFIRM_WITHIN_MS, sendOnceConnected(), noAnswer);
    this.pending.add(confirmation);
    try {
      return await confirmation;
    } catch (cause) {
      givenUp = true;
      this.log.backendFault(cause as Error);
      throw new DeferredQueueError(sent && !link.provesNothingWritten(cause), cause);
    } finally {
      this.pending.delete(confirmation);
    }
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

function noAnswer(): never {
  throw new Error(`No answer within ${CONFIRM_WITHIN_MS} ms`);
}
