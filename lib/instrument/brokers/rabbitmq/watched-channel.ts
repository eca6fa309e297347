import { MOST_HELD, type Delivery, type Settlement } from '../../../context/delivery.js';
import { within } from '../../../time/within.js';
import { ignoreErrors, wrapOwn } from '../../patch.js';

/** By default, the broker closes a channel on which a message has been unsettled for 30 minutes. */
const REVIEW_HELD_MS = 10 * 60_000;
const FLUSH_MS = 1000;

/** On the message itself, which is all that an ack is given. */
const DELIVERY = Symbol('delivery');

export interface Message {
  fields: { deliveryTag: number; redelivered: boolean };
  content: Buffer;
  properties: { replyTo?: string; headers?: object };
  [DELIVERY]?: Delivery;
}

export interface Channel {
  ack(message: Message): void;
  nack(message: Message, allUpTo: boolean, requeue: boolean): void;
  once(event: 'close', listener: () => void): unknown;
}

type Command = [Settlement, message: unknown, allUpTo: unknown];

const nacked = (requeue: unknown): Settlement => (requeue === false ? 'rejected' : 'requeued');

/** What the arguments of each of amqplib's methods mean. */
const COMMANDS: Record<string, (args: unknown[]) => Command> = {
  ack: ([message, allUpTo]) => ['acked', message, allUpTo],
  nack: ([message, allUpTo, requeue]) => [nacked(requeue), message, allUpTo],
  reject: ([message, requeue]) => [nacked(requeue), message, false],
  ackAll: () => ['acked', undefined, true],
  nackAll: ([requeue]) => [nacked(requeue), undefined, true],
};

/** Sees every ack and nack. The broker closes a channel on which a message is settled twice. */
export class WatchedChannel {
  private readonly unsettled = new Map<Message, Delivery>();
  private closed = false;
  private isOwnCommand = false;
  /** A request that has expired is acked just before it gets its delivery. */
  private lastSettled: Message | undefined = undefined;
  private setPrefetch: (() => Promise<unknown>) | undefined = undefined;
  private heldAtLastReview: Delivery[] = [];

  constructor(private readonly channel: Channel) {
    for (const [name, read] of Object.entries(COMMANDS)) {
      wrapOwn(channel, name, (send, _, args) =>
        this.pass(read(args), () => send.apply(channel, args)),
      );
    }
    // With no prefetch, the whole queue would be held back in this process.
    wrapOwn(channel, 'prefetch', (prefetch, _, given) => {
      const args = given[0] ? given : [MOST_HELD, false];
      return (this.setPrefetch = async () => prefetch.apply(channel, args))();
    });
    const reviews = setInterval(() => this.recallLongHeld(), REVIEW_HELD_MS).unref();
    channel.once('close', () => {
      this.closed = true;
      clearInterval(reviews);
      for (const delivery of this.unsettled.values()) delivery.recall();
    });
  }

  add(message: Message, delivery: Delivery): void {
    message[DELIVERY] = delivery;
    if (message === this.lastSettled) return delivery.noteSettlement('acked');
    this.unsettled.set(message, delivery);
    if (this.closed) delivery.recall();
  }

  /** By way of the channel's methods, which Nest and tracers may watch too. */
  settle(message: Message, settlement: Settlement): void {
    this.isOwnCommand = true;
    try {
      if (settlement === 'acked') this.channel.ack(message);
      else this.channel.nack(message, false, settlement === 'requeued');
    } finally {
      this.isOwnCommand = false;
    }
  }

  /**
   * Nest 10 closes the connection without waiting for the channel, and the broker then drops the last
   * acks. An ack has no reply, so this repeats a command that has one and changes nothing.
   */
  async flush(): Promise<void> {
    if (this.closed || !this.setPrefetch) return;
    await within(FLUSH_MS, this.setPrefetch(), () => {}).catch(() => {});
  }

  private pass([settlement, given, allUpTo]: Command, send: () => unknown): void {
    const message = given as Message | undefined;
    const delivery = message?.[DELIVERY];
    if (delivery?.settlement) return;
    // A `catch` that nacks, or a `finally` that acks, must not lose a message to a deploy.
    if (delivery?.comesAgain && !this.isOwnCommand) return;
    const covered = allUpTo ? this.unsettledUpTo(message) : [message!];
    if (allUpTo && settlement === 'acked')
      this.requeueFailed(covered.filter((each) => each !== message));
    // A closed channel throws, which would fail a handler that has done its work.
    if (delivery) ignoreErrors(send);
    else send();
    this.lastSettled = message;
    for (const each of covered) {
      this.unsettled.get(each)?.noteSettlement(settlement);
      this.unsettled.delete(each);
    }
  }

  private unsettledUpTo(message: Message | undefined): Message[] {
    const last = message?.fields.deliveryTag ?? Infinity;
    return [...this.unsettled.keys()].filter(({ fields }) => fields.deliveryTag <= last);
  }

  /** The ack of a later message would lose those that have failed, and are yet to go back. */
  private requeueFailed(messages: Message[]): void {
    for (const message of messages) {
      const { comesAgain, over, wasHeld } = message[DELIVERY]!;
      if (comesAgain || (over && wasHeld)) this.settle(message, 'requeued');
    }
  }

  private recallLongHeld(): void {
    for (const delivery of this.heldAtLastReview) if (delivery.wasHeld) delivery.recall();
    this.heldAtLastReview = [...this.unsettled.values()].filter(({ wasHeld }) => wasHeld);
  }
}
