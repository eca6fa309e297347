import type { Alarms } from '../time/alarms.js';
import { Allowance } from './allowance.js';
import type { BudgetSettings } from './options.js';
import type { Outcome } from './outcome.js';
import { Verdict } from './verdict.js';
import { WaitingLine } from './waiting-line.js';

const MAX_WAITERS = 10_000;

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
  /** Full, with nobody waiting: the state in which nearly every success finds it. */
  private atRest = true;
  private readonly allowance: Allowance;
  private readonly line: WaitingLine;
  private readonly verdict: Verdict;

  constructor(
    private settings: BudgetSettings,
    alarms: Alarms,
    private readonly onChange: (status: BudgetStatus) => void,
  ) {
    this.allowance = new Allowance(settings, () => this.line.size);
    this.line = new WaitingLine(this.allowance, alarms);
    this.verdict = new Verdict(alarms, () => this.allowance.balance() > 0);
  }

  /** Pays for one retry. Fails also while others wait, as they come first. */
  tryPay(): boolean {
    this.noticeRecovery();
    this.atRest = false;
    const paid = this.line.tryTake();
    if (paid) this.verdict.notePaid();
    else this.become('exhausted');
    return paid;
  }

  /** Returns the way to stop waiting, or undefined when too many wait or there is no time to. */
  wait(patienceMs: number, onPaid: () => void, onGiveUp: () => void): (() => void) | undefined {
    if (this.line.size >= MAX_WAITERS) return undefined;
    if (patienceMs <= 0 && !this.verdict.isPending()) return undefined;
    const leaveLine = this.line.join(() => {
      stopWatching();
      this.verdict.notePaid();
      onPaid();
    });
    const stopWatching = this.verdict.watch(patienceMs, () => {
      leave();
      onGiveUp();
    });
    const leave = (): void => {
      leaveLine();
      stopWatching();
    };
    return leave;
  }

  /** Gives back the price of a retry that never started. */
  refund(): void {
    this.allowance.giveBack();
    this.verdict.noteEnded(false);
    this.line.review();
  }

  record(outcome: Outcome, wasRetry: boolean): void {
    if (!this.atRest || wasRetry || outcome !== 'success') this.account(outcome, wasRetry);
  }

  /** Changes the settings, and keeps those who wait. */
  tune(settings: BudgetSettings): void {
    this.settings = settings;
    this.allowance.tune(settings);
    this.line.review();
  }

  state(): BudgetState {
    this.noticeRecovery();
    return { state: this.status, available: this.allowance.balance(), waiting: this.line.size };
  }

  private account(outcome: Outcome, wasRetry: boolean): void {
    if (outcome === 'failure' || outcome === 'ignored') this.allowance.noteUnanswered();
    else {
      this.allowance.noteAnswer(wasRetry);
      this.line.review();
      this.noticeRecovery();
    }
    if (wasRetry) this.verdict.noteEnded(outcome === 'failure');
    this.atRest = this.status === 'available' && this.line.size === 0 && this.allowance.isFull();
  }

  /** Half full, not merely above empty, or the status would change with every call. */
  private noticeRecovery(): void {
    if (this.status === 'available' || this.line.size > 0) return;
    if (this.allowance.balance() >= this.settings.burst / 2) this.become('available');
  }

  private become(status: BudgetStatus): void {
    if (status === this.status) return;
    this.status = status;
    this.onChange(status);
  }
}
