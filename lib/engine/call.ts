import { Leftovers } from '../context/leftovers.js';
import type { Operation } from '../context/operation.js';
import { activeScope, leftoversOf, storage, type Dependent, type Scope } from '../context/scope.js';
import type { Supervisor } from '../context/supervisor.js';
import type { MethodWrites } from '../context/writes/method-writes.js';
import type { WriteLog } from '../context/writes/write-log.js';
import { DeadlineExceededError, type Abort } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Account, Admission, Batch, Dependency } from '../protection/dependency.js';
import { now } from '../time/clock.js';
import type { Attempt } from './attempt.js';
import type { Failover } from './failover.js';
import type { Failure } from './failure.js';
import type { Plan } from './plan.js';

export type Method = (this: unknown, ...args: unknown[]) => unknown;

/**
 * How one return type is awaited. It settles with what the method's `result` comes to, and gives
 * the function that stops that work if the attempt is aborted.
 */
export type Follow = (
  attempt: Attempt,
  result: unknown,
  resolve: (value: unknown) => void,
  reject: (error: unknown) => void,
) => () => void;

/** Keeps a call outside this process while it waits. Either method may throw, to leave the loop. */
export interface Scheduler {
  wait(waitMs: number): never;
  /** Has the method, or the fallback, run with what the call was stored with. */
  restore(method: Method): Method;
  /** Gives the reason for which the call really stops. */
  beforeStop(reason: StopReason, failure: Failure): StopReason;
}

const NO_ARGUMENTS: unknown[] = [];

/** The facts of one call. Where it has got to is the place of the loop in `retry.ts`. */
export class Call implements Operation, Dependent {
  startedAt = 0;
  attempts = 0;
  finished = false;
  parent: Scope | undefined = undefined;
  host: Scope | undefined = undefined;
  /** Set by whatever has ended the call from outside. The loop acts on it when it wakes. */
  aborted: Abort | undefined = undefined;
  /** The running attempt, the hedges or the wait: what an abort has to reach. */
  activity: { readonly flagged?: boolean; abort(aborted: Abort): void } | undefined = undefined;
  /** That of the next or latest attempt. */
  dependency: Dependency | undefined = undefined;
  /** Only if it has a list of dependencies. */
  failover?: Failover;
  /** Only if one of its attempts has been queued. */
  queuedAt?: Admission;
  failure: Failure | undefined = undefined;
  lastWaitMs: number | undefined = undefined;
  /** The budget's account that has paid for a retry which is yet to start. */
  paidBy: Account | undefined = undefined;
  batch: Batch | undefined = undefined;
  /** An attempt that was undone, to be started in place of a new one. */
  prepared: Attempt | undefined = undefined;
  scheduler: Scheduler | undefined = undefined;
  idempotencyKey: string | undefined = undefined;
  writes: WriteLog | undefined = undefined;
  fellBack = false;
  /** Made when a request first asks for `leftovers`. */
  left: Leftovers | undefined = undefined;

  readonly plan: Plan;

  constructor(
    plan: Plan,
    public self: unknown,
    public method: Method,
    public args: unknown[],
    public follow: Follow,
    /** Whether anything can end it while its method runs. Most calls are spared that race. */
    public abortable: boolean,
  ) {
    this.plan = plan.current;
  }

  get durable(): boolean {
    return this.scheduler !== undefined;
  }

  get keyKeptBy(): Operation['keyKeptBy'] {
    return this.durable ? 'all' : 'owner';
  }

  get idempotent(): boolean {
    return this.plan.policy.idempotent === true;
  }

  get timeoutMs(): number {
    const { attemptTimeout, totalTimeout } = this.plan.policy;
    return Math.min(attemptTimeout, totalTimeout);
  }

  get ignoresFlags(): boolean {
    const { maxAttempts, retryOn = [], retryAt } = this.plan.policy;
    const endless = [{ maxAttempts }, ...retryOn].some((rule) => rule.maxAttempts === Infinity);
    return endless || retryAt === 'everyLevel' || this.durable;
  }

  /** `execute` has no `self`. Its input is in a closure, where two calls cannot be told apart. */
  get methodName(): string | undefined {
    return this.self === undefined ? undefined : this.plan.name;
  }

  get methodWrites(): MethodWrites {
    return this.plan.writes;
  }

  /** Its attempts that count, and the tries that a client has added by itself. */
  get tries(): number {
    const { attempts, left } = this;
    if (!left || this.durable) return attempts;
    return attempts - left.excusedAttempts + (left.resends?.extraTries ?? 0);
  }

  get leftovers(): Leftovers {
    return (this.left ??= new Leftovers());
  }

  /** The scope that it inherits from. */
  get above(): Scope | undefined {
    return this.plan.policy.detached ? undefined : activeScope(this.parent);
  }

  get supervisor(): Supervisor | undefined {
    return this.above?.bounds.supervisor;
  }

  get ownDeadline(): number {
    return this.startedAt + this.plan.policy.totalTimeout;
  }

  /** The earlier of `totalTimeout` and the inherited deadline. */
  get deadline(): number {
    return Math.min(this.ownDeadline, this.above?.deadline ?? Infinity);
  }

  /** Past `detached` too: such a call may still be awaited by an attempt that takes up a slot. */
  admissionsAbove(): Admission[] {
    const admissions: Admission[] = [];
    for (let scope = this.parent; scope; scope = scope.parent) {
      const { admission } = scope as { admission?: Admission };
      if (admission) admissions.push(admission);
    }
    return admissions;
  }

  open(elapsedMs: number): void {
    this.startedAt = now() - elapsedMs;
    this.parent = storage.getStore();
    this.plan.counters.inFlight++;
    const { above } = this;
    if (above?.abortable) above.attach(this);
    if (above?.abortable || this.plan.abortable) this.abortable = true;
  }

  /** Notes the abort and passes it on, which wakes the loop. */
  abort({ cause, reason }: Abort): void {
    if (this.finished) return;
    // An enclosing attempt's timeout is a deadline to this call, and no timeout of its own.
    const isOwn = cause === 'cancelled' || reason instanceof DeadlineExceededError;
    this.aborted = { cause, reason: isOwn ? reason : new DeadlineExceededError() };
    this.flagAbortedScopes();
    this.activity?.abort(this.aborted);
  }

  /** Undoes `open`. */
  leave(): void {
    this.host?.detach(this);
    this.plan.counters.inFlight--;
  }

  finish(): void {
    this.finished = true;
    this.leave();
    if (this.left && !this.plan.policy.detached) this.left.handTo(leftoversOf(this.parent));
    // Timers and sockets made inside keep their scope alive, and through it this call.
    this.self = this.parent = this.failure = this.activity = this.left = undefined;
    this.args = NO_ARGUMENTS;
  }

  /** An enclosing attempt that has timed out decides on its retry before this call's loop wakes. */
  private flagAbortedScopes(): void {
    const { fallback, retryAt } = this.plan.policy;
    const hasRetried = this.attempts > 1 && retryAt !== 'everyLevel';
    if (fallback || !(hasRetried || this.activity?.flagged || this.failure?.flagged)) return;
    for (let scope = this.above; scope?.aborted && !scope.flagged; scope = scope.above) {
      scope.raiseFlag();
      // A call that its fallback saves raises no flag.
      if ((scope.operation as Partial<Call>).plan?.policy.fallback) break;
    }
  }
}
