import type { Alarms } from '../../time/alarms.js';
import type { Outcome } from '../gate.js';
import { WaitingLine } from '../waiting-line.js';
import { Allowance, type AttemptKind } from './allowance.js';
import type { Batch } from './batches.js';
import type { BudgetSettings } from './options.js';
import { Overtime } from './overtime.js';

const MAX_WAITERS = 10_000;

interface AccountOwner {
  noticeRecovery(): void;
  noticeShortage(): void;
}

/** Pays retries from one allowance. Those that cannot be paid yet wait their turn. */
export class Account {
  readonly allowance: Allowance = new Allowance(() => this.line.size);
  private readonly line = new WaitingLine(this.allowance, this.alarms);
  private readonly overtime = new Overtime(this.allowance, this.alarms);

  constructor(
    private readonly owner: AccountOwner,
    private readonly alarms: Alarms,
  ) {}

  get waiting(): number {
    return this.line.size;
  }

  get canPay(): boolean {
    return this.waiting === 0 && this.allowance.balance() > 0;
  }

  /** Pays for one retry. Fails also while others wait, as they come first. */
  tryPay(batch?: Batch): boolean {
    this.owner.noticeRecovery();
    if (batch?.leavesRoom) this.allowance.noteRoom();
    const paid = this.line.tryTake();
    if (paid) this.overtime.notePaid();
    else this.owner.noticeShortage();
    return paid;
  }

  /** Returns the way to stop waiting, or undefined when too many wait or there is no time to. */
  wait(
    maxWaitMs: number,
    batch: Batch | undefined,
    onPaid: () => void,
    onGiveUp: () => void,
  ): (() => void) | undefined {
    // The limit is for a line that grows without end. An endless call loses nothing by asking again.
    const mayExceedLimit = batch?.leavesRoom && maxWaitMs < Infinity;
    if (this.line.size >= MAX_WAITERS && !mayExceedLimit) return undefined;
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

  record(outcome: Outcome, attempt: AttemptKind): void {
    if (isAnswer(outcome)) {
      this.allowance.noteAnswer(attempt);
      if (attempt === 'retry') this.overtime.noteAnswer();
      this.line.reschedule();
      this.owner.noticeRecovery();
    } else this.allowance.noteUnanswered();
    if (attempt === 'retry') this.overtime.noteEnded(outcome === 'failure');
  }

  tune(settings: BudgetSettings): void {
    this.allowance.tune(settings);
    this.line.reschedule();
  }
}

export function isAnswer(outcome: Outcome): boolean {
  return outcome === 'success' || outcome === 'rejected';
}
