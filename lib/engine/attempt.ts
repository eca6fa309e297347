import type { Bounds } from '../context/bounds.js';
import type { Operation } from '../context/operation.js';
import type { Runtime } from '../context/runtime.js';
import { LAPSE_MS, Scope } from '../context/scope.js';
import { TimeLimit } from '../context/time-limit.js';
import { mayBeQueued } from '../context/writes/borrowed.js';
import type { WriteLog } from '../context/writes/write-log.js';
import { beginWrite } from '../context/writes/write.js';
import { AttemptTimeoutError, DeadlineExceededError, type Abort } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type {
  Account,
  Admission,
  Batch,
  Dependency,
  Fault,
  Outcome,
} from '../protection/dependency.js';
import { now } from '../time/clock.js';
import type { Failover } from './failover.js';
import type { Plan } from './plan.js';

/** What an attempt knows of its call. */
interface AttemptOwner extends Operation {
  readonly plan: Plan;
  readonly parent: Scope | undefined;
  readonly abortable: boolean;
  readonly startedAt: number;
  readonly attempts: number;
  readonly fellBack: boolean;
  readonly batch: Batch | undefined;
  readonly failover?: Failover;
  abort(aborted: Abort): void;
}

/** One run of the method, or of its fallback. */
export class Attempt extends Scope {
  /** Read only if a gate, a time limit or the flag depends on it. */
  startedAt = 0;
  /** The limit from above when it started. A write of its own may lift that. */
  startedUnder: TimeLimit | undefined = undefined;
  dependency: Dependency | undefined = undefined;
  paidBy: Account | undefined = undefined;
  /** Its dependency has been told how it went. */
  reported = false;
  /** Until the method has settled: one that timed out and runs on still takes up its bulkhead slot. */
  admission: Admission | undefined = undefined;
  /** Stops what the method returned, and wakes the loop. */
  onAbort: (() => void) | undefined = undefined;
  /** It was aborted, and nothing will tell when its work has stopped. */
  private untracked = false;

  constructor(
    readonly operation: AttemptOwner,
    readonly number: number,
    /** For a fallback: why the call stopped. */
    readonly fallbackFor?: StopReason,
  ) {
    super(operation.parent, operation.abortable);
  }

  get runtime(): Runtime {
    return this.operation.plan.runtime;
  }

  override get detached(): boolean {
    return this.operation.plan.policy.detached;
  }

  override get forbidsLateWrites(): boolean {
    return !this.untracked;
  }

  override get dependencyName(): string | undefined {
    return this.dependency?.name;
  }

  override get keyedWrites(): WriteLog | undefined {
    return this.dependency && this.operation.failover?.keyedWritesTo(this.dependency.name);
  }

  override get keyIsElsewhere(): boolean {
    const { failover, finished } = this.operation;
    const pin = this.dependency && !finished ? failover?.pin : undefined;
    return pin !== undefined && pin !== this.dependencyName;
  }

  override get superseded(): boolean {
    const { attempts, fellBack } = this.operation;
    return !this.fallbackFor && (fellBack || attempts > this.number);
  }

  /** When it began. A first attempt that has read no clock began with its call. */
  get since(): number {
    return this.startedAt || this.operation.startedAt;
  }

  /** Until when its requests carry the flag. An endless consumer may stay on its retry for months. */
  get flagsUntil(): number {
    const { retryAt } = this.operation.plan.policy;
    if (this.fallbackFor || retryAt === 'everyLevel') return 0;
    if (retryAt === 'here') return Infinity;
    return this.number > 1 ? this.startedAt + LAPSE_MS : 0;
  }

  /** Starts the clock, and the earlier of the attempt's limit and the call's. */
  startClock(callDeadline: number): void {
    this.startedAt = now();
    this.startedUnder = this.above?.earliestLimit;
    const dueAt = this.startedAt + this.operation.plan.policy.attemptTimeout;
    if (dueAt < callDeadline) this.setLimit(new TimeLimit(dueAt, 'attempt', this));
    else if (callDeadline < Infinity) this.setLimit(new TimeLimit(callDeadline, 'call', this));
  }

  expire({ origin }: TimeLimit): void {
    const { operation } = this;
    if (origin === 'call')
      return operation.abort({ cause: 'deadline', reason: new DeadlineExceededError() });
    const reason = new AttemptTimeoutError(operation.plan.policy.attemptTimeout);
    this.abort({ cause: 'deadline', reason });
  }

  /** Tells the dependency's gates and budget how the attempt went. Only the first report counts. */
  report(outcome: Outcome, fault?: Fault, host?: string): void {
    if (this.reported) return;
    this.reported = true;
    this.admission?.report(outcome, this.startedAt, fault);
    this.dependency?.budget?.record(outcome, this.paidBy, this.operation.batch, host);
    this.releaseIfDone();
  }

  /** The method has settled. */
  override end(): void {
    super.end();
    this.onAbort = undefined;
    this.releaseIfDone();
  }

  /**
   * For an aborted Observable. Unsubscribing does not stop an async function inside it, so after a
   * timeout the attempt stays aborted until that lapses, lest it write beside its retry.
   */
  endUntracked(): void {
    this.untracked = true;
    if (this.aborted?.cause === 'deadline') this.releaseIfDone();
    else this.end();
  }

  /** Takes back its start, so that it can be admitted and started again later. */
  undo(): void {
    this.admission?.undo();
    this.clearLimit();
    this.admission = this.dependency = this.limit = undefined;
  }

  protected narrow(inherited: Bounds): Bounds {
    const { limit, flagsUntil } = this;
    let bounds = inherited;
    if (limit && limit.dueAt <= (bounds.limit?.dueAt ?? Infinity)) bounds = { ...bounds, limit };
    if (flagsUntil > (bounds.flaggedBy?.flagsUntil ?? 0)) bounds = { ...bounds, flaggedBy: this };
    const holds = this.operation.plan.policy.retryAt === 'here' && !this.fallbackFor;
    return holds && !bounds.heldBy ? { ...bounds, heldBy: this } : bounds;
  }

  protected override stopWork(aborted: Abort): void {
    if (aborted.cause === 'deadline' && mayBeQueued(this)) beginWrite(this, 'stray');
    super.stopWork(aborted);
    // At once, so that the next call can have the probe or the slot.
    if (aborted.cause === 'cancelled') this.report('ignored');
    this.onAbort?.();
  }

  private releaseIfDone(): void {
    const { admission } = this;
    if (admission === undefined || !this.reported || !(this.ended || this.untracked)) return;
    this.admission = undefined;
    admission.release();
    this.dependency?.released();
  }
}
