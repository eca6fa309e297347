import type { ChangeLog, GateOwner, Outcome } from '../gate.js';
import { Account, isAnswer } from './account.js';
import { Batches, type Batch } from './batches.js';
import { DEFAULT_BUDGET, type BudgetSettings } from './options.js';

/** Bounds the state, and the retries of an outage in which every host is down. */
const MOST_OTHER_HOSTS = 31;
/** Looking for unused accounts reads the clock, so few successes do it. */
const ANSWERS_PER_CLOSING = 64;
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
  /** Retries that could be paid at once, for the host that has the least. */
  available: number;
  /** Retries that wait to be paid. */
  waiting: number;
}

/** A dependency's budget: an account for each host that fails, so that a dead one spends only its own. */
export class RetryBudget {
  private status: BudgetStatus = 'available';
  private readonly batches = new Batches();
  /** For failures that name no host, and for the first that is named: most dependencies have no other. */
  private readonly main = new Account(this, this.dependency.alarms);
  private mainHost: string | undefined = undefined;
  private readonly others = new Map<string, Account>();
  private answers = 0;

  constructor(private readonly dependency: GateOwner) {}

  /** Counts a call that begins, and gives its batch if it is part of one. */
  noteCall(): Batch | undefined {
    return this.batches.noteCall();
  }

  accountFor(host: string | undefined): Account {
    if (host === undefined || host === (this.mainHost ??= host)) return this.main;
    let account = this.others.get(host);
    if (account) return account;
    this.closeUnused();
    if (this.others.size >= MOST_OTHER_HOSTS) return this.main;
    account = new Account(this, this.dependency.alarms);
    account.tune(this.main.allowance.settings);
    this.others.set(host, account);
    return account;
  }

  /** `paidBy` is undefined for a first attempt, and `host` for all but a failure. */
  record(outcome: Outcome, paidBy?: Account, batch?: Batch, host?: string): void {
    this.batches.noteAttemptEnded();
    if (paidBy) return paidBy.record(outcome, 'retry');
    if (!isAnswer(outcome)) return this.accountFor(host).record(outcome, 'first');
    // As for nearly every call.
    if (this.status === 'available' && this.others.size === 0 && this.main.allowance.isFull) return;
    if (++this.answers % ANSWERS_PER_CLOSING === 0) this.closeUnused();
    this.neediest().record(outcome, batch?.leavesRoom ? 'firstOfBatch' : 'first');
  }

  /** Changes the settings, and keeps those who wait. */
  tune(settings: BudgetSettings | false): void {
    for (const account of this.accounts) account.tune(settings || ENOUGH_FOR_ALL);
  }

  state(): BudgetState {
    this.noticeRecovery();
    const { accounts } = this;
    return {
      state: this.status,
      available: Math.min(...accounts.map(({ allowance }) => allowance.balance())),
      waiting: accounts.reduce((sum, { waiting }) => sum + waiting, 0),
    };
  }

  noticeShortage(): void {
    this.become('exhausted');
  }

  /** Half full, not merely above empty, or the status would change with every call. */
  noticeRecovery(): void {
    if (this.status === 'available') return;
    const hasRecovered = ({ waiting, allowance }: Account): boolean =>
      waiting === 0 && allowance.balance() >= allowance.settings.burst / 2;
    if (this.accounts.every(hasRecovered)) this.become('available');
  }

  private get accounts(): Account[] {
    return [this.main, ...this.others.values()];
  }

  /** A success names no host. A dead host leaves its reserve alone, so it is not the one to gain. */
  private neediest(): Account {
    let neediest = this.main;
    for (const account of this.others.values()) {
      if (account.allowance.reserve < neediest.allowance.reserve) neediest = account;
    }
    return neediest;
  }

  private closeUnused(): void {
    for (const [host, { waiting, allowance }] of this.others) {
      if (waiting === 0 && allowance.isAsNew()) this.others.delete(host);
    }
  }

  private become(status: BudgetStatus): void {
    if (status === this.status) return;
    this.status = status;
    this.dependency.announce('budget', status);
  }
}
