import {
  AttemptTimeoutError,
  CallCancelledError,
  DeadlineExceededError,
  type RefusalError,
} from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Admission, Dependency } from '../protection/dependency.js';
import type { RetryBudget } from '../protection/retry-budget.js';
import { now } from '../time/clock.js';
import {
  announceHedge,
  announceRecovery,
  announceRetry,
  announceStop,
  tellOnRetry,
} from './announcements.js';
import { Attempt, type AttemptOwner } from './attempt.js';
import * as rules from './decision.js';
import {
  assessError,
  assessResult,
  discard,
  holdsNothing,
  imposedFailure,
  type Failure,
} from './failure.js';
import { admitHedge, mayHedge, shareFlag, unlinkRival } from './hedging.js';
import { Leftovers } from '../context/leftovers.js';
import type { Plan } from './plan.js';
import { activeScope, storage, type Abort, type Scope } from '../context/scope.js';
import { abortBy, signalsAmong, watchSignal } from './signals.js';
import type { TimeLimit } from '../context/time-limit.js';
import type { Pause } from './pause.js';
import { Waiter } from './waiter.js';
import { enterWriteShownBy } from '../context/writes.js';

export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** Retries with no wait let the event loop turn this often. */
const ATTEMPTS_PER_TURN = 4;
/** The least that an endless call waits before it asks again for a place in the budget's line. */
const FULL_LINE_WAIT_MS = 1000;
const SETTLED = Promise.resolve();
export const NO_ARGUMENTS: unknown[] = [];

/**
 * The retry loop. It is written as steps, because a loop of `await`s would cost every successful call
 * several promises:
 *
 *     start -> admit -> launch -> returned / threw -> consider -> backOff -> pay -> admit ...
 *                                    \-> succeed          \-> stop -> fallback
 *
 * The steps up to `launch` return the attempt instead of running it. That keeps the stack short, so
 * an error's trace reaches the caller and costs little to capture.
 *
 * Subclasses follow what the method returns, and deliver the outcome in the same form.
 */
export abstract class Call extends Waiter implements AttemptOwner, rules.CallState {
  attempts = 0;
  finished = false;
  parent: Scope | undefined = undefined;
  idempotencyKey: string | undefined = undefined;
  unsafeWrites = 0;
  /** The latest of the attempts that are running. Only hedging makes more than one. */
  protected running: Attempt | undefined = undefined;
  protected failure: Failure | undefined = undefined;
  protected startedAt: number | undefined = undefined;
  /** The budget that has paid for a retry which is yet to start. */
  private paidBy: RetryBudget | undefined = undefined;
  protected timingWeight = 0;
  spentBody = false;
  private left: Leftovers | undefined = undefined;
  private unwatchArguments: (() => void)[] | undefined = undefined;

  constructor(
    readonly plan: Plan,
    protected self: unknown,
    protected readonly method: Method,
    public args: unknown[],
    public abortable: boolean,
  ) {
    super();
  }

  /** Must lead to `returned` or `threw`. */
  protected abstract follow(attempt: Attempt, result: unknown): void;
  protected abstract deliver(succeeded: boolean, value: unknown): void;

  get keyKeptBy(): AttemptOwner['keyKeptBy'] {
    return 'owner';
  }

  get idempotent(): boolean {
    return this.plan.policy.idempotent === true;
  }

  get durable(): boolean {
    return false;
  }

  get leftovers(): Leftovers {
    return (this.left ??= new Leftovers((attempt) => this.refuseSpentBody(attempt as Attempt)));
  }

  get ignoresFlags(): boolean {
    return rules.mayIgnoreFlags(this);
  }

  get above(): Scope | undefined {
    return this.plan.policy.detached ? undefined : activeScope(this.parent);
  }

  get deadline(): number {
    return Math.min(this.ownDeadline, this.above?.deadline ?? Infinity);
  }

  protected get previousWait(): number | undefined {
    return this.failure?.waitMs;
  }

  private get ownDeadline(): number {
    const { totalTimeout } = this.plan.policy;
    return totalTimeout === Infinity ? totalTimeout : this.startedAt! + totalTimeout;
  }

  /** Whether any time limit applies. Most calls have none, and need not read the clock. */
  private get limited(): boolean {
    return this.abortable && (this.plan.abortable || this.above?.earliestLimit !== undefined);
  }

  protected start(): Attempt | void {
    const { counters, abortable } = this.plan;
    this.parent = storage.getStore();
    this.abortable ||= abortable;
    counters.inFlight++;
    this.timingWeight = counters.durations.weigh();
    const free = this.parent === undefined && !this.abortable;
    if (!free) this.submitToScope();
    if (this.timingWeight === 0 && (free || !this.limited)) return this.admit();
    const time = now();
    this.startedAt ??= time;
    return this.admit(time);
  }

  private submitToScope(): void {
    const { above } = this;
    if (above !== undefined) {
      above.attach(this);
      this.abortable ||= above.abortable;
    }
    if (this.abortable) this.keepContext();
  }

  private admit(time?: number, known = this.plan.dependency): Attempt | void {
    if ((this.abortable || this.failure !== undefined) && !this.mayProceed(time)) return;
    const dependency = known ?? this.findDependency();
    if (dependency === undefined) return;
    const admission = dependency.admit(this);
    if (admission !== undefined) {
      // A listener that heard the breaker change may have ended the call.
      if (this.finished) return 'reason' in admission ? undefined : admission.release();
      if ('reason' in admission) return this.refused(admission);
      if (admission.queued) return this.queue(dependency, admission);
    }
    return this.launch(dependency, admission, time);
  }

  /** Stops the call if it has no time left, or if a retry is no longer allowed. */
  private mayProceed(time?: number): boolean {
    if (this.abortable) {
      const aborted = this.above?.aborted;
      if (aborted || (this.limited && (time ?? now()) >= this.deadline)) {
        this.interrupt(aborted);
        return false;
      }
    }
    const obstacle = this.failure && rules.obstacleTo(this);
    if (obstacle) this.stop(obstacle, this.failure!);
    return !obstacle;
  }

  private findDependency(): Dependency | undefined {
    try {
      return this.plan.dependencyOf(this.self, this.args);
    } catch (fault) {
      this.stop('notRetryable', this.failure ?? imposedFailure('notRetryable', fault));
      return undefined;
    }
  }

  hasMovedPast(attempt: number): boolean {
    return this.attempts > attempt;
  }

  admissionsAbove(): Admission[] {
    const admissions: Admission[] = [];
    // Past `detached` too: such a call may still be awaited by an attempt that holds a slot.
    for (let scope = this.parent; scope; scope = scope.parent) {
      if (scope instanceof Attempt && scope.admission) admissions.push(scope.admission);
    }
    return admissions;
  }

  private queue(dependency: Dependency, admission: Admission): void {
    if (rules.outlastsDeadline(this, admission.delayMs)) {
      admission.release();
      return this.interrupt();
    }
    this.wait(this.ownDeadline, 'deadline').leave = () => admission.release();
    admission.onTurn((refusal) =>
      this.wake(() => {
        if (refusal) this.refused(refusal);
        else if (this.mayProceed()) this.run(this.launch(dependency, admission));
        else admission.release();
      }),
    );
    this.review();
  }

  private refused(refusal: RefusalError): void {
    this.refund();
    this.consider(imposedFailure(refusal.reason, refusal));
  }

  private launch(dependency: Dependency, admission: Admission | undefined, time?: number): Attempt {
    if (this.left?.uploads.size) {
      this.abortable = true;
      this.keepContext();
    }
    const attempt = this.newAttempt(++this.attempts);
    this.plan.counters.attempts++;
    if (this.attempts > 1) this.noteRetry();
    attempt.open(dependency, admission);
    if (admission !== undefined || (this.abortable && this.limited))
      this.time(attempt, time ?? now());
    return attempt;
  }

  private noteRetry(): void {
    this.plan.counters.retries++;
    this.paidBy = undefined;
    if (!this.running) this.left?.releaseResponses();
    // If the body of the retry turns out to be spent, this is the call's answer after all.
    if (this.failure?.returned && !this.left?.uploads.size) discard(this.failure.value);
  }

  private refuseSpentBody(attempt: Attempt): void {
    if (!this.stopAwaiting(attempt)) return;
    this.spentBody = true;
    const reason = new Error('This request was not sent: an earlier attempt has read its body');
    attempt.abort({ cause: 'cancelled', reason });
    attempt.conclude('ignored');
    if (!this.running) this.inContext(() => this.stop('unsafeWrite', this.failure!));
  }

  protected override wait(until: number, stopsWith?: StopReason): Pause {
    this.unwatchArguments ??= signalsAmong(this.args).map((signal) =>
      watchSignal(signal, () => this.running || this.abort(abortBy(signal))),
    );
    return super.wait(until, stopsWith);
  }

  private time(attempt: Attempt, startedAt: number): void {
    const { hedge, maxAttempts } = this.plan.policy;
    attempt.time(startedAt, this.ownDeadline);
    if (hedge && this.attempts < maxAttempts) this.wait(startedAt + hedge.after);
  }

  protected newAttempt(number: number): Attempt {
    return new Attempt(this, number, false);
  }

  protected run(attempt: Attempt | void): void {
    if (!attempt) return;
    attempt.rival = this.running;
    this.running = attempt;
    try {
      const method = attempt.isFallback ? this.fallback() : this.methodFor(attempt);
      const args = attempt.isFallback ? NO_ARGUMENTS : this.argumentsFor(attempt);
      this.follow(attempt, storage.run(attempt, Reflect.apply, method, this.self, args));
    } catch (error) {
      this.threw(attempt, error);
    }
  }

  protected methodFor(attempt: Attempt): Method {
    this.plan.runtime.rehearsal?.beforeAttempt(this.plan.name, attempt.number);
    return this.method;
  }

  protected argumentsFor(_attempt: Attempt): unknown[] {
    return this.args;
  }

  private fallback(): Method {
    const { fallback } = this.plan.policy;
    const method =
      typeof fallback === 'string'
        ? (this.self as Record<string, Method>)[fallback]
        : (fallback as Method);
    return method.bind(this.self, this.failure!.value, ...this.args);
  }

  protected returned(attempt: Attempt, value: unknown, isResult = true): void {
    if (!this.retire(attempt)) return discard(value);
    if (attempt.isFallback) return this.saved(value);
    const failure = isResult ? assessResult(this.plan, value, attempt) : undefined;
    if (failure) this.failed(attempt, failure);
    else this.succeed(attempt, value);
  }

  protected threw(attempt: Attempt, error: unknown): void {
    if (!this.retire(attempt)) return;
    if (!attempt.isFallback) return this.failed(attempt, assessError(this.plan, error, attempt));
    attempt.passUp();
    this.fail(error);
  }

  /** The method has settled. False if the call had already given the attempt up. */
  private retire(attempt: Attempt): boolean {
    const awaited = this.stopAwaiting(attempt);
    attempt.end();
    if (!awaited) attempt.release();
    return awaited;
  }

  private stopAwaiting(attempt: Attempt): boolean {
    if (this.running !== attempt) return unlinkRival(this.running, attempt);
    this.running = attempt.rival;
    attempt.rival = undefined;
    return true;
  }

  private succeed(attempt: Attempt, value: unknown): void {
    const { counters } = this.plan;
    attempt.passUp();
    counters.successes++;
    if (this.failure !== undefined) this.replaceFailure(undefined);
    this.finish();
    attempt.conclude('success');
    if (attempt.number > 1) {
      counters.successesAfterRetry++;
      announceRecovery(this);
    }
    this.deliver(true, value);
  }

  protected failed(attempt: Attempt, failure: Failure): void {
    const { verdict, value } = failure;
    enterWriteShownBy(attempt, value, verdict);
    failure.excused = rules.isExcused(this, failure, attempt);
    attempt.conclude(rules.outcomeOf(failure));
    if (!this.finished) this.consider(failure);
  }

  private consider(failure: Failure): void {
    const { previousWait } = this;
    this.replaceFailure(failure);
    if (this.running && failure.rule) {
      // An earlier hedge may yet succeed. A server that asks for a pause gets no more of them.
      if (failure.verdict.retryAfterMs !== undefined) this.endPause();
      return shareFlag(failure, this.running);
    }
    const decision = rules.decide(this, failure, previousWait);
    if (typeof decision === 'string') return this.stop(decision, failure);

    const waitMs = (failure.waitMs = decision);
    announceRetry(this, failure, waitMs, rules.overlongRetryAfter(this, failure));
    if (this.finished) return;
    if (this.plan.policy.onRetry) void this.awaitOnRetry(failure, waitMs);
    else this.backOff(waitMs);
    // A listener may have reacted to the event just now.
    if (this.plan.runtime.closed || !this.plan.runtime.retriesEnabled) this.review();
  }

  private async awaitOnRetry(failure: Failure, waitMs: number): Promise<void> {
    const pause = this.wait(this.ownDeadline, 'deadline');
    await tellOnRetry(this, this.self, failure, waitMs);
    if (this.pause !== pause) return;
    if (rules.outlastsDeadline(this, waitMs)) this.stop('deadline', failure);
    else this.backOff(waitMs);
  }

  protected backOff(plannedMs: number): void {
    const { name, runtime } = this.plan;
    const reason = runtime.rehearsal?.objection(name, this, this.failure!.value);
    if (reason) return this.interrupt({ cause: 'cancelled', reason });
    const waitMs = runtime.rehearsal?.wait(name, plannedMs) ?? plannedMs;
    // What a test skips of a wait still counts against `totalTimeout`.
    if (this.startedAt !== undefined) this.startedAt -= plannedMs - waitMs;
    if (waitMs > 0) {
      this.wait(now() + waitMs);
    } else if (this.attempts % ATTEMPTS_PER_TURN === 0 || !this.failure!.ran) {
      const pause = this.wait(Infinity);
      const immediate = setImmediate(() => this.pauseIsOver(pause));
      pause.leave = () => clearImmediate(immediate);
    } else {
      this.endPause();
      void SETTLED.then(() => this.finished || this.running || this.run(this.pay()));
    }
  }

  protected timeIsUp(stopsWith: StopReason | undefined): void {
    if (this.running) this.run(this.hedge(this.running));
    else if (stopsWith === undefined) this.run(this.pay());
    else if (stopsWith === 'deadline') this.interrupt();
    else this.stop(stopsWith, this.failure!);
  }

  private pay(): Attempt | void {
    const dependency = this.mayProceed() ? this.findDependency() : undefined;
    if (!dependency) return;
    // After a refusal, the first attempt is still to come. In a rehearsal, no time refills a budget.
    const pays = this.attempts > 0 && !this.plan.runtime.rehearsal;
    const budget = pays ? dependency.budget : undefined;
    const paid = budget?.tryPay() ?? true;
    if (paid) this.paidBy = budget;
    // A listener that heard the budget change may have ended the call or switched retries off.
    if (this.finished) return this.refund();
    if (paid) return this.admit(undefined, dependency);
    if (this.mayProceed()) this.awaitBudget(budget!, this.failure!);
  }

  private awaitBudget(budget: RetryBudget, failure: Failure): void {
    const paid = (): void => {
      this.paidBy = budget;
      this.run(this.admit());
    };
    const patience = rules.patienceForBudget(this, failure);
    const leave = budget.wait(
      patience,
      () => this.wake(paid),
      () => this.wake(() => this.stop('budget', failure)),
    );
    if (leave) {
      const reason = now() + patience <= this.ownDeadline ? 'budget' : 'deadline';
      this.wait(this.ownDeadline, reason).leave = leave;
    } else if (patience === Infinity) this.backOff(Math.max(failure.waitMs!, FULL_LINE_WAIT_MS));
    else this.stop('budget', failure);
  }

  private refund(): void {
    this.paidBy?.refund();
    this.paidBy = undefined;
  }

  private hedge(latest: Attempt): Attempt | void {
    const dependency = mayHedge(this, latest) ? this.findDependency() : undefined;
    const admission = dependency && admitHedge(dependency);
    if (!dependency || admission === false) return;
    announceHedge(this);
    return this.finished ? admission?.release() : this.launch(dependency, admission);
  }

  attemptExpired(attempt: Attempt, limit: TimeLimit): void {
    this.inContext(() => {
      if (limit.origin === 'call') return this.interrupt();
      const timeout = new AttemptTimeoutError(this.plan.policy.attemptTimeout);
      this.abandon(attempt, { cause: 'deadline', reason: timeout });
      this.failed(attempt, assessError(this.plan, timeout, attempt));
    });
  }

  abort(aborted: Abort): void {
    if (this.finished) return;
    this.inContext(() => this.interrupt(aborted));
  }

  outOfCallersTime(): void {
    if (!this.finished) this.inContext(() => this.interrupt());
  }

  /** Ends the call now: for a cancellation if that is the cause, and otherwise for its deadline. */
  private interrupt(inherited?: Abort): void {
    const cancellation = inherited?.cause === 'cancelled' ? inherited : undefined;
    const aborted = cancellation ?? { cause: 'deadline', reason: new DeadlineExceededError() };
    const { cause, reason } = aborted;
    const attempt = this.running;
    if (!attempt) {
      const last = cancellation ? undefined : this.failure;
      const failure = last ?? imposedFailure(cause, reason);
      if (!last) failure.excused = rules.isExcused(this, failure);
      return this.stop(cause, failure);
    }
    this.abandon(attempt, aborted);
    this.abandonAll(aborted);
    if (!attempt.isFallback) return this.failed(attempt, imposedFailure(cause, reason, attempt));
    attempt.conclude('ignored');
    if (!this.finished) this.fail(reason);
  }

  /** Gives up an attempt whose method is still running. It keeps its slot until that settles. */
  private abandon(attempt: Attempt, aborted: Abort): void {
    this.stopAwaiting(attempt);
    attempt.abort(aborted);
  }

  private abandonAll(aborted?: Abort): void {
    for (let attempt; (attempt = this.running);) {
      this.abandon(attempt, aborted ?? { cause: 'cancelled', reason: new CallCancelledError() });
      attempt.conclude('ignored');
    }
  }

  cancel(): void {
    for (let each = this.running; each; each = each.rival) each.cancelDependents();
    this.review();
  }

  review(): void {
    if (!this.pause || this.running) return;
    this.inContext(() => {
      if (!this.failure) {
        const cancelled = rules.isCancelled(this);
        if (cancelled)
          this.stop('cancelled', imposedFailure('cancelled', new CallCancelledError()));
        return;
      }
      const obstacle = rules.obstacleTo(this);
      if (obstacle) this.stop(obstacle, this.failure);
    });
  }

  protected stop(reason: StopReason, failure: Failure): void {
    this.replaceFailure(failure);
    this.endPause();
    this.refund();
    this.abandonAll();
    failure.stoppedFor = reason;
    const fallback = rules.runsFallback(this, failure, reason);
    announceStop(this, failure, reason, fallback);
    if (this.finished) return;
    if (fallback) this.run(new Attempt(this, Math.max(1, this.attempts), true));
    else this.fail(failure.value, failure.returned);
  }

  private saved(value: unknown): void {
    this.plan.counters.countStop('fallbacks', this.failure!.stoppedFor!);
    this.finish();
    this.deliver(true, value);
  }

  private fail(value: unknown, returned = false): void {
    const { above } = this;
    const failure = this.failure!;
    const reason = failure.stoppedFor!;
    if (above) {
      if (failure.findings) above.takeIn(failure.findings);
      above.noteError(value);
      if (rules.raisesFlag(this, failure, reason))
        above.raiseFlag(rules.refusedForMs(failure, reason));
    }
    this.plan.counters.countStop('failures', reason);
    if (!returned && holdsNothing(value)) this.left?.releaseResponses();
    this.finish();
    this.deliver(returned, value);
  }

  protected finish(): void {
    const { counters } = this.plan;
    this.finished = true;
    this.host?.detach(this);
    if (this.pause !== undefined) this.endPause();
    if (this.running !== undefined) this.abandonAll();
    this.unwatchArguments?.forEach((unwatch) => unwatch());
    counters.inFlight--;
    if (this.timingWeight > 0) counters.durations.record(this.startedAt!, this.timingWeight);
    // Timers and sockets made inside keep their scope alive, and through it this call.
    this.self = this.parent = this.failure = this.context = this.left = undefined;
    this.args = NO_ARGUMENTS;
  }

  /** Undoes `start` and `launch` for an attempt that is to be launched again later. */
  protected withdraw(attempt: Attempt): void {
    const { counters } = this.plan;
    this.stopAwaiting(attempt);
    this.endPause();
    this.host?.detach(this);
    attempt.release();
    counters.inFlight--;
    counters.attempts--;
    if (this.attempts-- > 1) counters.retries--;
    this.startedAt = this.context = undefined;
  }

  private replaceFailure(failure: Failure | undefined): void {
    if (this.failure?.returned && this.failure !== failure) discard(this.failure.value);
    this.failure = failure;
  }
}
