import type { Alarms } from '../time/alarms.js';
import { now } from '../time/clock.js';
import type { BudgetSettings } from './options.js';
import type { Outcome } from './outcome.js';
import { WaitingLine, type Supply } from './waiting-line.js';

const MAX_WAITERS = 10_000;
const RESERVE_BURSTS = 10;

export type BudgetStatus = 'available' | 'exhausted';

export interface BudgetState {
  state: BudgetStatus;
  /** Retries that could be paid at once. */
  available: number;
  /** Retries that wait to be paid. */
  waiting: number;
}

export class RetryBudget implements Supply {
  private tokens: number;
  private reserve: number;
  private refilledAt = now();
  private status: BudgetStatus = 'available';
  private readonly line: WaitingLine;

  constructor(
    private readonly settings: BudgetSettings,
    alarms: Alarms,
    private readonly onChange: (status: BudgetStatus) => void,
  ) {
    this.tokens = settings.burst;
    this.reserve = settings.burst * RESERVE_BURSTS;
    this.line = new WaitingLine(this, alarms);
  }

  /** Pays for one retry. Fails also while others wait, as they come first. */
  tryPay(): boolean {
    if (this.status === 'exhausted') this.review();
    if (this.line.tryTake()) return true;
    this.become('exhausted');
    return false;
  }

  /** Returns the way to stop waiting, or undefined when too many wait already. */
  wait(onPaid: () => void): (() => void) | undefined {
    return this.line.size < MAX_WAITERS ? this.line.join(onPaid) : undefined;
  }

  /** Gives back the price of a retry that never started. */
  refund(): void {
    this.add(1, 1);
    this.review();
  }

  record(outcome: Outcome, wasRetry: boolean): void {
    if (outcome === 'failure' || outcome === 'ignored') return;
    this.add(wasRetry ? 2 : 0.1, 0.45);
    if (this.status === 'exhausted') this.review();
  }

  state(): BudgetState {
    this.review();
    const available = Math.floor(Math.min(this.tokens, this.reserve));
    return { state: this.status, available, waiting: this.line.size };
  }

  take(): boolean {
    if (this.dueIn() > 0) return false;
    this.add(-1, -1);
    return true;
  }

  dueIn(): number {
    this.refill();
    return (Math.max(0, 1 - Math.min(this.tokens, this.reserve)) * 1000) / this.settings.perSecond;
  }

  private review(): void {
    if (this.line.size > 0) return this.line.review();
    this.refill();
    // Half full, not merely above empty, or the status would change with every call.
    if (Math.min(this.tokens, this.reserve) >= Math.max(1, this.settings.burst / 2)) {
      this.become('available');
    }
  }

  private refill(): void {
    const time = now();
    const earned = (Math.max(0, time - this.refilledAt) * this.settings.perSecond) / 1000;
    this.refilledAt = time;
    this.add(earned, earned);
  }

  private add(tokens: number, reserve: number): void {
    const { burst } = this.settings;
    this.tokens = Math.min(this.tokens + tokens, burst);
    this.reserve = Math.min(this.reserve + reserve, burst * RESERVE_BURSTS);
  }

  private become(status: BudgetStatus): void {
    if (status === this.status) return;
    this.status = status;
    this.onChange(status);
  }
}
