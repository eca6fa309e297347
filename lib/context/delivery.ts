import { valuesAmong } from '../arguments/streams.js';
import { now } from '../time/clock.js';
import type { Waiting } from './runtime.js';
import { hasWritten, type WriteLog, type Writer } from './writes/write-log.js';

// A broker's message has no caller to hand a refusal to, and may come again by itself. So the calls
// beneath a decorated handler ask its delivery whether to wait, and whether to let the message go.

/** How many messages a server holds back in memory. */
export const MOST_HELD = 10_000;

export type Settlement = 'acked' | 'rejected' | 'requeued';

/** What the deliveries of one server share. */
export interface Intake {
  /** Whether the broker sends a message again unless it is settled. */
  readonly keepsMessages: boolean;
  /** Set when a shutdown begins: the time until which calls may go on. */
  readonly closesAt: number | undefined;
  readonly held: Set<Delivery>;
}

/** What the deliveries of one pattern share. */
export interface Handlers {
  /** What each of our decorators has wrapped on them. */
  readonly methods: readonly unknown[];
  readonly areSeveral: boolean;
  /** One has returned with a message still to settle, and so may have kept the means for later ones. */
  settleLate: boolean;
}

/** What a delivery knows of its message's scope. */
interface Host extends Writer {
  readonly over: boolean;
  readonly waits: Set<Waiting>;
  readonly writesOutsideCalls: WriteLog;
}

/** One arrival of a message at a handler that has one of our decorators. */
export abstract class Delivery {
  settlement: Settlement | undefined = undefined;
  /** The broker has taken it back, as when a channel closes, or is about to. */
  recalled = false;
  /** How the handler's own `@Retryable` has given up. */
  stopped: { readonly error: unknown; readonly unsafe: boolean } | undefined = undefined;
  /** Failed attempts that did not count, because they met an outage. */
  excusedFailures = 0;
  /** An interceptor has failed it, and its method has gone on for too long to be waited for. */
  protected outlasted = false;
  private onDecided: (() => void) | undefined = undefined;
  /** The operations within which the means to settle it were taken. */
  private takenIn: object[] | undefined = undefined;
  /** False once the handler is known not to settle it, whoever reads it afterwards. */
  private wasRead: boolean | undefined = undefined;
  private settledIn: object[] | undefined = undefined;
  private turnedAwayWith: WeakSet<object> | undefined = undefined;
  private interrupted = false;

  constructor(
    private readonly host: Host,
    private readonly intake: Intake,
    protected readonly handlers: Handlers,
    /** Otherwise it is a request, whose caller decides what a failure means. */
    readonly isEvent: boolean,
    private readonly payload: unknown,
  ) {}

  /** Those within which the running code is. */
  protected abstract currentOperations(): object[];

  get over(): boolean {
    return this.host.over;
  }

  get waits(): Set<Waiting> {
    return this.host.waits;
  }

  get closing(): boolean {
    return this.intake.closesAt !== undefined;
  }

  /** The handler has the means to settle it, and may do so after it has returned. */
  get settlesItself(): boolean {
    return this.takenIn !== undefined || (this.wasRead === true && this.handlers.settleLate);
  }

  get wasHeld(): boolean {
    return this.intake.held.has(this);
  }

  /** Milliseconds for which its calls may go on. */
  get timeLeftMs(): number {
    return (this.intake.closesAt ?? Infinity) - now();
  }

  /** Whether it is best left to its next delivery, here or elsewhere. */
  get mustLetGo(): boolean {
    return this.isLeaving && !this.hasWritten;
  }

  /** Whether it will be delivered again, so that this run must not pass for done. */
  get comesAgain(): boolean {
    return this.settlement ? this.settlement === 'requeued' : this.interrupted && !this.hasWritten;
  }

  /** Whether the broker still has it, and this process is to give it up. */
  get isLeaving(): boolean {
    const isKept = this.intake.keepsMessages && (this.settlement ?? 'requeued') === 'requeued';
    return isKept && (this.closing || this.recalled);
  }

  private get hasWritten(): boolean {
    return hasWritten(this.host) || this.host.writesOutsideCalls.count > 0;
  }

  isHandler(method: unknown): boolean {
    return this.handlers.methods.includes(method);
  }

  /** Whether the next delivery would send this idempotency key too. */
  carries(key: string): boolean {
    return valuesAmong([this.payload], (each) => each === key).length > 0;
  }

  /** Takes a place among the messages that are held back. False if it may not have one. */
  hold(): boolean {
    const { held, keepsMessages } = this.intake;
    // The broker's own limit bounds what it has not yet been told to forget.
    const isBounded = keepsMessages && !this.settlement;
    if (!this.isEvent || !(isBounded || held.has(this) || held.size < MOST_HELD)) return false;
    held.add(this);
    return true;
  }

  /** Holds it back for a moment, outside any call. False if it cannot wait. */
  async pause(ms: number): Promise<boolean> {
    if (!this.hold()) return false;
    const mustEnd = (): boolean => this.isLeaving || this.timeLeftMs <= 0;
    let waiting!: Waiting;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      timer = setTimeout(resolve, ms);
      this.waits.add((waiting = { review: () => (mustEnd() ? resolve() : undefined) }));
      waiting.review();
    });
    clearTimeout(timer);
    this.waits.delete(waiting);
    if (this.isLeaving) this.interrupt();
    return !mustEnd();
  }

  /** The handler cannot begin yet, as while its duplicate runs. Like a refusal, that is no failure. */
  turnAway(error: object): void {
    (this.turnedAwayWith ??= new WeakSet()).add(error);
  }

  turnedAway(error: unknown): boolean {
    return this.turnedAwayWith?.has(error as object) === true;
  }

  noteMeansTaken(): void {
    (this.takenIn ??= []).push(...this.currentOperations());
  }

  /** The raw message is all that a handler needs, if it has kept the means from an earlier one. */
  noteRead(): void {
    this.wasRead ??= true;
  }

  forgetMeans(): void {
    this.takenIn = undefined;
    this.wasRead = false;
  }

  /** Whether its fate tells how a handler's run has gone. Another handler's nack does not. */
  speaksFor(run: object): boolean {
    if (this.interrupted || this.outlasted) return this.interrupted;
    if (!this.handlers.areSeveral || this.wasSettledBy(run)) return true;
    return this.takenIn?.includes(run) === true;
  }

  /** Resolves when it is settled or recalled. */
  decided(): Promise<void> {
    const earlier = this.onDecided;
    return new Promise((resolve) => (this.onDecided = () => resolve(earlier?.())));
  }

  /** A wait was ended for the next delivery's sake. What the handler makes of that error is no verdict. */
  protected interrupt(): void {
    this.interrupted = true;
  }

  recall(): void {
    this.recalled = true;
    for (const wait of this.waits) wait.review();
    this.onDecided?.();
  }

  noteSettlement(settlement: Settlement): void {
    this.settlement = settlement;
    this.settledIn = this.currentOperations();
    this.onDecided?.();
  }

  /** Otherwise it may have been an interceptor, another handler, or a later message's `allUpTo`. */
  wasSettledBy(operation: object): boolean {
    return this.settledIn?.includes(operation) === true;
  }
}
