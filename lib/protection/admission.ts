import {
  BulkheadFullError,
  CircuitOpenError,
  RateLimitedError,
  type RefusalError,
} from '../errors/errors.js';
import type { Bulkhead } from './bulkhead.js';
import type { CircuitBreaker } from './circuit-breaker.js';
import type { Outcome } from './outcome.js';
import type { RateLimiter } from './rate-limiter.js';

/** What stands between an attempt and its dependency. */
export interface Gates {
  readonly name: string;
  readonly forcedOpen: boolean;
  readonly breaker: CircuitBreaker | undefined;
  readonly rateLimiter: RateLimiter | undefined;
  readonly bulkhead: Bulkhead | undefined;
  /** Those who wait for the rate limit or the bulkhead. */
  readonly waiting: Set<Passage>;
}

/** Leave for one attempt to start, now or when its turn comes. */
export interface Admission {
  readonly queued: boolean;
  /** Milliseconds that the rate limit makes it wait, unless calls before it leave. */
  readonly delayMs: number;
  /** Only when queued. The callback runs once, never from within `admit` or `onTurn`. */
  onTurn(callback: (refusal: RefusalError | undefined) => void): void;
  /** At most once. `startedAt` is a clock reading from the attempt's start. */
  report(outcome: Outcome, startedAt: number): void;
  /** Gives back whatever is still held: a place in a queue, a permit, a slot, an unreported probe. */
  release(): void;
  /** Like `release`, for an attempt that never started after all: its permit goes back too. */
  undo(): void;
}

export interface Caller {
  /** Those of the running attempts within which it was made. Asked for only if it cannot start. */
  admissionsAbove(): Admission[];
}

/** One attempt's way through breaker, rate limit and bulkhead, and what it holds of each. */
export class Passage implements Admission {
  delayMs = 0;
  private reportTo: CircuitBreaker | undefined = undefined;
  private period = 0;
  private permitOf: RateLimiter | undefined = undefined;
  private permitReturnsAt: number | undefined = undefined;
  private slotOf: Bulkhead | undefined = undefined;
  private leaveQueue: (() => void) | undefined = undefined;
  private endStall: (() => void) | undefined = undefined;
  private callback: ((refusal: RefusalError | undefined) => void) | undefined = undefined;

  constructor(
    private readonly gates: Gates,
    private readonly caller: Caller | undefined,
  ) {}

  get queued(): boolean {
    return this.leaveQueue !== undefined;
  }

  /** Goes as far as it can: to the start, into a queue, or to a refusal. */
  advance(): RefusalError | undefined {
    const refusal =
      this.passBreaker() ??
      this.passRateLimit() ??
      this.passBulkhead() ??
      (this.queued ? this.startWaiting() : undefined);
    if (refusal !== undefined) this.release();
    else if (this.permitOf !== undefined && !this.queued) {
      this.permitReturnsAt = this.permitOf.spend();
      this.permitOf = undefined;
    }
    return refusal;
  }

  /** Ends the wait with a refusal if the breaker would no longer let it pass. */
  reconsider(): void {
    const refusal = this.queued ? this.passBreaker() : undefined;
    if (refusal === undefined) return;
    this.release();
    this.callback!(refusal);
  }

  onTurn(callback: (refusal: RefusalError | undefined) => void): void {
    this.callback = callback;
  }

  report(outcome: Outcome, startedAt: number): void {
    const breaker = this.reportTo;
    this.reportTo = undefined;
    breaker?.report(this.period, outcome, startedAt);
  }

  release(): void {
    const { permitOf, slotOf } = this;
    this.permitOf = this.slotOf = undefined;
    this.report('ignored', 0);
    if (this.queued) this.stopWaiting();
    permitOf?.giveBack();
    slotOf?.exit(this);
  }

  undo(): void {
    if (this.permitReturnsAt !== undefined) this.gates.rateLimiter!.unspend(this.permitReturnsAt);
    this.permitReturnsAt = undefined;
    this.release();
  }

  private passBreaker(): RefusalError | undefined {
    const { gates } = this;
    const { breaker } = gates;
    if (breaker !== undefined && !this.hasPassed(breaker)) {
      if (breaker.tryPass()) {
        this.reportTo = breaker;
        this.period = breaker.period;
      } else if (!this.isPartOfProbe(breaker)) {
        return new CircuitOpenError(gates.name, breaker.retryAfterMs());
      }
    }
    return gates.forcedOpen ? new CircuitOpenError(gates.name) : undefined;
  }

  /** A pass holds only until the breaker changes, which it may during a wait. */
  private hasPassed(breaker: CircuitBreaker): boolean {
    return this.reportTo !== undefined && this.period === breaker.period;
  }

  /** To refuse what a probe calls would fail every probe, and the circuit would never close. */
  private isPartOfProbe(breaker: CircuitBreaker): boolean {
    return this.enclosing().some((outer) => outer.hasPassed(breaker));
  }

  /** The attempts on this same dependency within which this one was made. */
  private enclosing(): Passage[] {
    return (this.caller?.admissionsAbove() ?? []).filter(
      (outer): outer is Passage => outer instanceof Passage && outer.gates === this.gates,
    );
  }

  private holdersAbove(): Passage[] {
    return this.enclosing().filter((outer) => outer.slotOf !== undefined);
  }

  private passRateLimit(): RefusalError | undefined {
    const { rateLimiter } = this.gates;
    if (rateLimiter === undefined || this.permitOf !== undefined) return undefined;
    if (!rateLimiter.line.tryTake()) return this.waitForPermit(rateLimiter);
    this.permitOf = rateLimiter;
    return undefined;
  }

  private passBulkhead(): RefusalError | undefined {
    const { bulkhead } = this.gates;
    if (bulkhead === undefined || this.slotOf !== undefined || this.queued) return undefined;
    if (!bulkhead.tryEnter()) return this.waitForSlot(bulkhead);
    this.slotOf = bulkhead;
    return undefined;
  }

  private waitForPermit(limiter: RateLimiter): RefusalError | undefined {
    this.delayMs = limiter.dueIn(limiter.line.size);
    const tooLongBy = this.delayMs - limiter.settings.maxWait;
    if (tooLongBy > 0) return new RateLimitedError(this.gates.name, Math.ceil(tooLongBy));
    this.leaveQueue = limiter.line.join(() => {
      this.permitOf = limiter;
      this.resume();
    });
    return undefined;
  }

  private waitForSlot(bulkhead: Bulkhead): RefusalError | undefined {
    const enter = (): void => {
      this.slotOf = bulkhead;
      this.resume();
    };
    this.leaveQueue = bulkhead.wait(enter, this.holdersAbove().length > 0);
    return this.queued ? undefined : new BulkheadFullError(this.gates.name);
  }

  private startWaiting(): RefusalError | undefined {
    const { name, bulkhead, waiting } = this.gates;
    waiting.add(this);
    const holders = this.holdersAbove();
    if (holders.length === 0) return undefined;
    this.endStall = bulkhead!.stall(holders);
    return this.endStall ? undefined : new BulkheadFullError(name);
  }

  private stopWaiting(): void {
    this.leaveQueue!();
    this.endStall?.();
    this.leaveQueue = this.endStall = undefined;
    this.gates.waiting.delete(this);
  }

  private resume(): void {
    this.stopWaiting();
    const refusal = this.advance();
    if (!this.queued) this.callback!(refusal);
  }
}
