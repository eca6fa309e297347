import type { Admission, Dependency, Outcome } from '../protection/dependency.js';
import { now } from '../time/clock.js';
import type { Plan } from './plan.js';
import type { Runtime } from './runtime.js';
import { Scope, type Operation } from '../context/scope.js';
import { TimeLimit } from '../context/time-limit.js';
import { beginWrite, type Write } from '../context/writes.js';

/** Not for ever, since a pool or timer that was made inside keeps the attempt's context. */
const UNOBSERVED_ABORT_MS = 60_000;

/** What an attempt knows of its call. */
export interface AttemptOwner extends Operation {
  readonly plan: Plan;
  readonly parent: Scope | undefined;
  readonly abortable: boolean;
  attemptExpired(attempt: Attempt, limit: TimeLimit): void;
}

export interface Stoppable {
  stop(): void;
}

/** One run of the method, or of its fallback. */
export class Attempt extends Scope {
  /** Read only if something depends on it. */
  startedAt: number | undefined = undefined;
  /** The limit from above when it started. A write of its own may lift that. */
  startedUnder: TimeLimit | undefined = undefined;
  /** An earlier attempt of the same call that is still running. */
  rival: Attempt | undefined = undefined;
  /** The attempt itself, when the method is declared not to be idempotent. */
  write: Write | undefined = undefined;
  /** The method's work, if it can be stopped as an Observable can. */
  work: Stoppable | undefined = undefined;
  admission: Admission | undefined = undefined;
  private dependency: Dependency | undefined = undefined;

  constructor(
    readonly operation: AttemptOwner,
    readonly number: number,
    readonly isFallback: boolean,
  ) {
    super(operation.parent, operation.abortable);
  }

  get runtime(): Runtime {
    return this.operation.plan.runtime;
  }

  override get detached(): boolean {
    return this.operation.plan.policy.detached;
  }

  override get held(): boolean {
    return this.retriesOnlyHere || super.held;
  }

  override get sendsFlag(): boolean {
    const repeats = this.number > 1 && !this.isFallback;
    const holdsBack = repeats && this.operation.plan.policy.retryAt !== 'everyLevel';
    return holdsBack || this.retriesOnlyHere || super.sendsFlag;
  }

  private get retriesOnlyHere(): boolean {
    return this.operation.plan.policy.retryAt === 'here' && !this.isFallback;
  }

  open(dependency: Dependency, admission: Admission | undefined): void {
    this.dependency = dependency;
    this.admission = admission;
    if (this.operation.plan.policy.idempotent === false) this.write ??= beginWrite(this);
  }

  /** Starts the clock, and the earlier of the attempt's limit and the call's. */
  time(startedAt: number, callDeadline: number): void {
    this.startedAt = startedAt;
    this.startedUnder = this.above?.earliestLimit;
    const dueAt = startedAt + this.operation.plan.policy.attemptTimeout;
    if (dueAt < callDeadline) this.setLimit(new TimeLimit(dueAt, 'attempt', this));
    else if (callDeadline < Infinity) this.setLimit(new TimeLimit(callDeadline, 'call', this));
  }

  expire(limit: TimeLimit): void {
    this.operation.attemptExpired(this, limit);
  }

  /** Tells the dependency's breaker and budget how the attempt went. */
  conclude(outcome: Outcome): void {
    this.admission?.report(outcome, this.startedAt!);
    this.dependency?.budget?.record(outcome, this.number > 1);
    if (!this.ended) this.work?.stop();
    else if (this.admission !== undefined) this.release();
  }

  /**
   * For an aborted Observable. Unsubscribing does not stop an async function inside it, and nothing
   * tells when that has settled. So after a timeout it stays aborted, lest it write beside a retry.
   */
  endUnobserved(): void {
    this.release();
    if (this.aborted?.cause !== 'deadline') this.end();
    else this.aborted = { ...this.aborted, lapsesAt: now() + UNOBSERVED_ABORT_MS };
  }

  /** Gives back the attempt's bulkhead slot, and stops its clock. */
  release(): void {
    const { admission } = this;
    this.admission = undefined;
    this.clearLimit();
    admission?.release();
  }
}
