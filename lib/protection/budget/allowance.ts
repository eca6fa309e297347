import { now } from '../../time/clock.js';
import type { Supply } from '../waiting-line.js';
import { DEFAULT_BUDGET, type BudgetSettings } from './options.js';

// An outage, a blip and an overload all begin with failures. Two balances tell them apart, and
// every retry is paid from both. Time adds `perSecond` to each.
//
// `ready` asks whether retrying works. It runs out early in an outage, and a few retries that are
// answered bring it back at once, which ends a blip.
// `reserve` ties retries to the work that the dependency gets done. An overloaded one answers
// enough retries to keep `ready` full for ever. The sign of overload is that it fails just after
// answering a retry. Without that the reserve stays full, and with only a stray failure now and
// then it is soon full again. Either way a backlog of any size drains. The retries of a batch add
// nothing to its rate, so they cost the reserve nothing.

export type AttemptKind = 'first' | 'firstOfBatch' | 'retry';

/** A batch's retries may queue behind all its first attempts, so those have to vouch for them. */
const READY_PER_ANSWER: Record<AttemptKind, number> = { first: 0.1, firstOfBatch: 1, retry: 50 };
/** Enough for 30% of requests to fail at random, which takes 0.40. */
const RESERVE_PER_ANSWER = 0.45;
/** Each failure in overload holds this many answers to that price. A stray one is soon worked off. */
const ANSWERS_OWED_PER_FAILURE = 10;
const RESERVE_IN_BURSTS = 10;
/** A failure this soon after an answered retry means overload, and this long without one ends it. */
const CALM_MS = 2_000;
/** `ready` can be overdrawn by spaced retries, which find the end of a blip while calls still wait. */
const OVERDRAFT_IN_BURSTS = 0.1;
const OVERDRAFT_SPACING_MS = 25;

/** How many retries a dependency may be sent. */
export class Allowance implements Supply {
  settings = DEFAULT_BUDGET;
  reserve = this.fullReserve;
  private ready = this.settings.burst;
  private answersOwed = 0;
  private refilledAt = now();
  private paidAt = -Infinity;
  private retryAnsweredAt = -Infinity;
  private overloadedAt = -Infinity;

  constructor(private readonly waiting: () => number) {}

  private get fullReserve(): number {
    return this.settings.burst * RESERVE_IN_BURSTS;
  }

  private get overdraft(): number {
    return Math.floor(this.settings.burst * OVERDRAFT_IN_BURSTS);
  }

  /** What has been spent stays spent. */
  tune(settings: BudgetSettings): void {
    const gain = settings.burst - this.settings.burst;
    this.settings = settings;
    this.ready = Math.max(-this.overdraft, this.ready + gain);
    this.reserve = Math.max(0, this.reserve + gain * RESERVE_IN_BURSTS);
  }

  /** The answer to a first attempt would change nothing. */
  get isFull(): boolean {
    const { ready, reserve, answersOwed } = this;
    return ready >= this.settings.burst && reserve >= this.fullReserve && answersOwed === 0;
  }

  /** As `isFull`, with what time has earned. */
  isAsNew(): boolean {
    this.refill();
    return this.isFull;
  }

  /** Retries that could be paid at once. */
  balance(): number {
    this.refill();
    return Math.max(0, Math.floor(Math.min(this.ready, this.reserve)));
  }

  take(): boolean {
    if (this.dueIn() > 0) return false;
    this.ready--;
    this.reserve--;
    this.paidAt = this.refilledAt;
    return true;
  }

  dueIn(): number {
    const time = this.refill();
    const spacing = this.paidAt + OVERDRAFT_SPACING_MS - time;
    const onOverdraft = Math.max(this.timeToOne(this.ready + this.overdraft), spacing);
    return Math.max(
      Math.min(this.timeToOne(this.ready), onOverdraft),
      this.timeToOne(this.reserve),
    );
  }

  giveBack(): void {
    this.add(1, 1);
  }

  /** A retry is about to ask that only uses the rate which first attempts have left free. */
  noteRoom(): void {
    this.add(0, 1);
  }

  noteAnswer(attempt: AttemptKind): void {
    if (attempt === 'retry') this.retryAnsweredAt = now();
    const owed = this.answersOwed > 0;
    if (owed) this.answersOwed--;
    this.add(READY_PER_ANSWER[attempt], owed ? RESERVE_PER_ANSWER : this.fullReserve);
  }

  /** An attempt failed or was given up, as a slow one is when its hedge wins. */
  noteUnanswered(): void {
    const time = this.refill();
    if (time - Math.max(this.retryAnsweredAt, this.overloadedAt) >= CALM_MS) return;
    this.overloadedAt = time;
    const most = this.fullReserve * ANSWERS_OWED_PER_FAILURE;
    this.answersOwed = Math.min(this.answersOwed + ANSWERS_OWED_PER_FAILURE, most);
  }

  private timeToOne(balance: number): number {
    return (Math.max(0, 1 - balance) * 1000) / this.settings.perSecond;
  }

  private refill(): number {
    const time = now();
    const earned = (Math.max(0, time - this.refilledAt) * this.settings.perSecond) / 1000;
    this.refilledAt = time;
    const calm = time - this.overloadedAt >= CALM_MS;
    if (calm) this.answersOwed = 0;
    this.add(earned, calm ? this.fullReserve : earned);
    return time;
  }

  private add(ready: number, reserve: number): void {
    // What is earned for retries that wait already does not count against the limits.
    const waiting = this.waiting();
    this.ready = Math.min(this.ready + ready, this.settings.burst + waiting);
    this.reserve = Math.min(this.reserve + reserve, this.fullReserve + waiting);
  }
}
