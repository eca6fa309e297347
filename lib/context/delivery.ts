import { valuesAmong } from '../arguments/streams.js';
import type { StopReason } from '../metrics/stop-reason.js';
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

/** What a delivery knows of its message's scope. */
interface Host extends Writer {
  readonly over: boolean;
  readonly waits: Set<Waiting>;
  readonly writesOutsideCalls: WriteLog;
}

/** One arrival of a message at a handler that has one of our decorators. */
export class Delivery {
  settlement: Settlement | undefined = undefined;
  /** The handler has taken the means to settle it, and may do so after it has returned. */
  settlesItself = false;
  /** The broker has taken it back, as when a channel closes, or is about to. */
  recalled = false;
  /** How the handler's own `@Retryable` has given up. */
  stopped: { readonly error: unknown; readonly unsafe: boolean } | undefined = undefined;
  /** Failed attempts that did not count, because they met an outage. */
  excusedFailures = 0;
  private onDecided: (() => void) | undefined = undefined;
  private turnedAwayWith: object | undefined = undefined;
  private interrupted = false;
  private lastAttempts: Set<object> | undefined = undefined;

  constructor(
    private readonly host: Host,
    private readonly intake: Intake,
    /** What each of our decorators has wrapped, on the handlers of its pattern. */
    private readonly methods: readonly unknown[],
    /** Otherwise it is a request, whose caller decides what a failure means. */
    readonly isEvent: boolean,
    private readonly payload: unknown,
  ) {}

  get over(): boolean {
    return this.host.over;
  }

  get waits(): Set<Waiting> {
    return this.host.waits;
  }

  get closing(): boolean {
    return this.intake.closesAt !== undefined;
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
    return this.methods.includes(method);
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
    this.turnedAwayWith = error;
  }

  turnedAway(error: unknown): boolean {
    return error !== undefined && error === this.turnedAwayWith;
  }

  /** A call beneath it makes no further attempt. */
  noteStop(method: unknown, reason: StopReason, error: unknown): void {
    if (reason === 'cancelled' && this.isEvent && this.mustLetGo) this.interrupt();
    if (!this.isHandler(method)) return;
    this.stopped = { error, unsafe: reason === 'unsafeWrite' };
    // The attempt that took the means has failed. A fallback may take them again.
    this.settlesItself = false;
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
    this.onDecided?.();
  }

  /** In a shutdown, a call's retry is its last. */
  noteRetry(call: object): void {
    if (this.closing) (this.lastAttempts ??= new Set()).add(call);
  }

  hadLastAttempt(call: object): boolean {
    return this.timeLeftMs <= 0 || this.lastAttempts?.has(call) === true;
  }
}
