import type { ChangeLog, GateOwner, Outcome } from '../gate.js';
import { WaitingLine } from '../waiting-line.js';
import { Allowance } from './allowance.js';
import { DEFAULT_BUDGET, type BudgetSettings } from './options.js';
import { Overtime } from './overtime.js';

const MAX_WAITERS = 10_000;
/** For the retries that wait when their budget is turned off. */
const ENOUGH_FOR_ALL: BudgetSettings = { ...DEFAULT_BUDGET, burst: 1_000_000 };

export const BUDGET_LOG: ChangeLog = {
  noun: 'retry budget',
  states: {
    exhausted: ['warn', 'is spent: retries wait or give up'],
    available: ['log', 'has recovered'],
  },
};

export type BudgetStatus = 'available' | 'exhausted';

export interface BudgetState {
  /** `exhausted` from the first retry that cannot be paid until half of the burst is back. */
  state: BudgetStatus;
  /** Retries that could be paid at once. */
  available: number;
  /** Retries that wait to be paid. */
  waiting: number;
}

/** Pays retries from a dependency's allowance. Those that cannot be paid yet wait their turn. */
export class RetryBudget {
  private status: BudgetStatus = 'available';
  private readonly allowance: Allowance = new Allowance(() => this.line.size);
  private readonly line = new WaitingLine(this.allowance, this.dependency.alarms);
  private readonly overtime = new Overtime(this.allowance, this.dependency.alarms);

  constructor(private readonly dependency: GateOwner) {}

  /** Pays for one retry. Fails also while others wait, as they come first. */
  tryPay(): boolean {
    this.noticeRecovery();
    const paid = this.line.tryTake();
    if (paid) this.overtime.notePaid();
    else this.become('exhausted');
    return paid;
  }

  /** Returns the way to stop waiting, or undefined when too many wait or there is no time to. */
  wait(maxWaitMs: number, onPaid: () => void, onGiveUp: () => void): (() => void) | undefined {
    if (this.line.size >= MAX_WAITERS) return undefined;
    if (maxWaitMs <= 0 && !this.overtime.isWorthWaiting()) return undefined;
    const leave = (then?: () => void): void => {
      leaveLine();
      stopWatching();
      then?.();
    };
    const leaveLine = this.line.join(() => {
      this.overtime.notePaid();
      leave(onPaid);
    });
    const stopWatching = this.overtime.watch(maxWaitMs, () => leave(onGiveUp));
    return () => leave();
  }

  /** Gives back the price of a retry that never started. */
  refund(): void {
    this.allowance.giveBack();
    this.overtime.noteEnded(false);
    this.line.reschedule();
  }

  record(outcome: Outcome, wasRetry: boolean): void {
    // As for nearly every call.
    if (outcome === 'success' && !wasRetry && this.status === 'available' && this.allowance.isFull)
      return;
    if (outcome === 'failure' || outcome === 'ignored') this.allowance.noteUnanswered();
    else {
      this.allowance.noteAnswer(wasRetry);
      this.line.reschedule();
      this.noticeRecovery();
    }
    if (wasRetry) this.overtime.noteEnded(outcome === 'failure');
  }

  /** Changes the settings, and keeps those who wait. */
  tune(settings: BudgetSettings | false): void {
    this.allowance.tune(settings || ENOUGH_FOR_ALL);
    this.line.reschedule();
  }

  state(): BudgetState {
    this.noticeRecovery();
    return { state: this.status, available: this.allowance.balance(), waiting: this.line.size };
  }

  /** Half full, not merely above empty, or the status would change with every call. */
  private noticeRecovery(): void {
    if (this.status === 'available' || this.line.size > 0) return;
    if (this.allowance.balance() >= this.allowance.settings.burst / 2) this.become('available');
  }

  private become(status: BudgetStatus): void {
    if (status === this.status) return;
    this.status = status;
    this.dependency.announce('budget', status);
  }
}
