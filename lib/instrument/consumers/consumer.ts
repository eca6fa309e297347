import type { Delivery, Intake } from '../../context/delivery.js';
import type { FaultLog } from '../../metrics/fault-log.js';
import { now } from '../../time/clock.js';
import { within } from '../../time/within.js';
import type { Broker } from './broker.js';

/** In a shutdown, calls have this long for their last attempts, and then their fallbacks as long again. */
const GRACE_MS = 10_000;

/** The messages that one server's decorated handlers are working on. */
export class Consumer implements Intake {
  readonly keepsMessages: boolean;
  closesAt: number | undefined = undefined;
  readonly held = new Set<Delivery>();
  /** Each with what a shutdown has asked to be told of its end. */
  private readonly open = new Map<Delivery, (() => void) | undefined>();

  constructor(
    readonly broker: Broker,
    readonly log: FaultLog,
  ) {
    this.keepsMessages = broker.keepsMessages;
  }

  enter(delivery: Delivery): void {
    this.open.set(delivery, undefined);
  }

  leave(delivery: Delivery): void {
    this.open.get(delivery)?.();
    this.open.delete(delivery);
    this.broker.leave?.(delivery);
    // A call that the handler did not await has no message to hold back any more.
    if (this.held.delete(delivery)) hurry(delivery);
  }

  /** Ends the waits of the messages that are here now, and waits for their handlers. */
  async drain(): Promise<void> {
    const isFirst = this.closesAt === undefined;
    const closesAt = (this.closesAt ??= now() + GRACE_MS);
    if (this.open.size === 0) return;
    const ended = Promise.all(Array.from(this.open.keys(), (each) => this.endOf(each)));
    if (isFirst) for (const delivery of this.open.keys()) if (delivery.isEvent) hurry(delivery);
    if (await within(Math.max(0, closesAt - now()), ended, () => false)) return;
    // A timer may fire just before the clock agrees.
    this.closesAt = Math.min(closesAt, now());
    for (const delivery of this.open.keys()) for (const wait of delivery.waits) wait.review();
    if (await within(Math.max(0, closesAt + GRACE_MS - now()), ended, () => false)) return;
    const fate = this.keepsMessages ? 'will be delivered again' : 'may be lost';
    this.log.report(
      `Messages whose handlers have outlasted the shutdown ${fate}: ${this.open.size}`,
    );
  }

  private endOf(delivery: Delivery): Promise<void> {
    const earlier = this.open.get(delivery);
    return new Promise((resolve) => this.open.set(delivery, () => resolve(earlier?.())));
  }
}

function hurry({ waits }: Delivery): void {
  for (const wait of waits) {
    wait.review();
    wait.hurry?.();
  }
}
