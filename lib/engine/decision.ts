import { longestTotal, type Schedule } from '../backoff/schedule.js';
import { AttemptTimeoutError, DeadlineExceededError, RefusalError } from '../errors/errors.js';
import type { SafetyRule } from '../metrics/events.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { BUILT_IN_POLICY } from '../policy/policy.js';
import type { Outcome } from '../protection/dependency.js';
import { now } from '../time/clock.js';
import type { Attempt } from './attempt.js';
import type { Failure } from './failure.js';
import type { Plan } from './plan.js';
import type { Scope } from '../context/scope.js';
import { abortBy, signalsAmong } from './signals.js';
import { hasSpentStream } from './streams.js';

// Every rule about whether and when a call is retried. Nothing here changes any state.

/** What the rules need to know of a call. */
export interface CallState {
  readonly plan: Plan;
  readonly args: unknown[];
  readonly attempts: number;
  readonly unsafeWrites: number;
  /** A retry was about to send a stream that an earlier attempt had read. */
  readonly spentBody: boolean;
  readonly above: Scope | undefined;
  /** The earlier of `totalTimeout` and the inherited deadline. */
  readonly deadline: number;
  /** Its waits are held in a queue, where neither their length nor this process's state matters. */
  readonly durable: boolean;
}

/** A refusal costs no time, so without a wait an endless call would spin on it. */
const LEAST_WAIT_AFTER_REFUSAL_MS = 50;
/** The time that an attempt with no `attemptTimeout` needs for its failure to count. */
const FAIR_CHANCE_MS = 5000;

/** A job or an endless call has no `maxRetryAfter`, but a server's mistake must not park it for a year. */
const LONGEST_RETRY_AFTER_MS = 24 * 3_600_000;

const REFUSALS: readonly StopReason[] = ['circuitOpen', 'rateLimited', 'bulkheadFull'];
const HOLDS: readonly StopReason[] = [...REFUSALS, 'budget', 'retryAfterTooLong'];
const WITHOUT_FALLBACK: readonly StopReason[] = ['notRetryable', 'unsafeWrite', 'cancelled'];

/** Why the call stops, or the milliseconds to wait before its next attempt. */
export function decide(
  call: CallState,
  failure: Failure,
  previousWait?: number,
): StopReason | number {
  const { policy } = call.plan;
  const { verdict, imposed } = failure;
  if (isCancellation(call, failure)) return 'cancelled';
  if (!failure.rule) return 'notRetryable';
  if (failure.ran && harmOfRepeat(call)) return 'unsafeWrite';

  const patient = isPatient(call, failure);
  if (imposed === 'deadline' || (imposed && !patient)) return imposed;
  if (call.attempts >= maxAttemptsFor(call, failure)) return 'exhausted';
  const heedsFlag = !patient && policy.retryAt !== 'everyLevel';
  if (verdict.vetoed || (heedsFlag && isFlagged(failure))) return 'retryNotAllowed';
  const restraint = restraintOn(call);
  if (restraint) return restraint;

  const askedMs = verdict.retryAfterMs ?? 0;
  if (askedMs > policy.maxRetryAfter && !patient) return 'retryAfterTooLong';
  const retryAfterMs = Math.min(askedMs, Math.max(policy.maxRetryAfter, LONGEST_RETRY_AFTER_MS));
  const least = imposed ? Math.max(retryAfterMs, LEAST_WAIT_AFTER_REFUSAL_MS) : retryAfterMs;
  const waitMs = Math.max(least, backoffFor(call, failure, previousWait));
  return outlastsDeadline(call, waitMs) ? 'deadline' : waitMs;
}

/** The server's `Retry-After`, if it is longer than any wait that the policy would choose. */
export function overlongRetryAfter(call: CallState, failure: Failure): number | undefined {
  const askedMs = failure.verdict.retryAfterMs ?? 0;
  if (failure.imposed || askedMs <= call.plan.policy.maxRetryAfter) return undefined;
  const longestMs = scheduleFor(call, failure).longest(maxAttemptsFor(call, failure) - 1) ?? 0;
  return askedMs > Math.min(longestMs, LONGEST_RETRY_AFTER_MS) ? askedMs : undefined;
}

/** The caller has left: by a signal among the arguments, or by an abort that `retryOn` does not claim. */
function isCancellation(call: CallState, { imposed, rule, verdict }: Failure): boolean {
  if (imposed === 'cancelled') return true;
  // A job has no caller, and would be taken for one that a shutdown has interrupted.
  if (call.durable) return false;
  return (verdict.cancelled && !rule) || abortedArgument(call) === 'cancelled';
}

function abortedArgument({ args }: CallState): 'deadline' | 'cancelled' | undefined {
  const signal = signalsAmong(args).find(({ aborted }) => aborted);
  return signal && abortBy(signal).cause;
}

export function outlastsDeadline(call: CallState, waitMs: number): boolean {
  const retryUntil = call.attempts > 0 ? call.above?.callerDeadline : undefined;
  const deadline = Math.min(call.deadline, retryUntil ?? Infinity);
  return deadline < Infinity && now() + waitMs >= deadline;
}

/** What forbids another attempt just now, whatever the last one did. */
export function obstacleTo(call: CallState): StopReason | undefined {
  if (call.attempts > 0 && harmOfRepeat(call)) return 'unsafeWrite';
  return restraintOn(call) ?? (outlastsDeadline(call, 0) ? 'deadline' : undefined);
}

export function isCancelled(call: CallState): boolean {
  return call.plan.runtime.closed || call.above?.cancelled === true;
}

function restraintOn(call: CallState): StopReason | undefined {
  if (call.durable) return undefined;
  if (!call.plan.runtime.retriesEnabled || call.above?.held) return 'retryNotAllowed';
  return isCancelled(call) ? 'cancelled' : abortedArgument(call);
}

function harmOfRepeat(call: CallState): SafetyRule | undefined {
  if (call.unsafeWrites > 0) return 'unsafeWrite';
  return call.spentBody || hasSpentStream(call.args) ? 'spentStream' : undefined;
}

/** The safety rule, if any, that is behind a stop. */
export function ruleBehind(
  call: CallState,
  failure: Failure,
  reason: StopReason,
): SafetyRule | undefined {
  if (reason === 'unsafeWrite') return harmOfRepeat(call);
  const leftToOwner = call.above?.held === true || call.plan.policy.retryAt === 'here';
  const conflict = reason === 'notRetryable' && failure.verdict.kind === 'conflict';
  return conflict && !leftToOwner ? 'transactionConflict' : undefined;
}

export function isFlagged({ verdict, findings }: Failure): boolean {
  return verdict.flagged || findings?.flagged === true;
}

function maxAttemptsFor(call: CallState, failure: Failure): number {
  return failure.rule?.maxAttempts ?? call.plan.policy.maxAttempts;
}

/** Whether the call waits out flags from beneath, refusals, the budget and any `Retry-After`. */
function isPatient(call: CallState, failure: Failure): boolean {
  return call.durable || maxAttemptsFor(call, failure) === Infinity;
}

/** Whether some failure could be retried in spite of a flag from beneath. */
export function mayIgnoreFlags({ durable, plan: { policy } }: CallState): boolean {
  const limits = [policy.maxAttempts, ...(policy.retryOn || []).map((rule) => rule.maxAttempts)];
  return durable || policy.retryAt === 'everyLevel' || limits.includes(Infinity);
}

function scheduleFor(call: CallState, failure: Failure): Schedule {
  return failure.rule?.backoff ?? call.plan.policy.backoff;
}

function backoffFor(call: CallState, failure: Failure, previousWait: number | undefined): number {
  const failed = Math.max(1, call.attempts);
  try {
    return scheduleFor(call, failure).wait(failed, failure.value, previousWait);
  } catch (fault) {
    call.plan.reportFault('backoff', fault);
    return BUILT_IN_POLICY.backoff.wait(failed, failure.value, previousWait);
  }
}

/** How long a call that has just backed off may wait for the budget. */
export function patienceForBudget(call: CallState, failure: Failure): number {
  if (isPatient(call, failure)) return Infinity;
  const waited = failure.waitMs!;
  const lastWait = maxAttemptsFor(call, failure) - 1;
  const longest = longestTotal(scheduleFor(call, failure), call.attempts, lastWait);
  return (longest ?? waited * (lastWait - call.attempts + 1)) - waited;
}

/** Whether a failure is owed to an inherited deadline that left the attempt no fair chance. */
export function isExcused(call: CallState, failure: Failure, attempt?: Attempt): boolean {
  const { verdict, value } = failure;
  if (isCancellation(call, failure)) return true;
  if (!verdict.timedOutDownstream && !(value instanceof DeadlineExceededError)) return false;
  const inherited = call.above?.earliestLimit ?? attempt?.startedUnder;
  if (!inherited || inherited.origin === 'service') return false;
  if (inherited.dueAt > (attempt?.limit?.dueAt ?? call.deadline)) return false;
  if (!attempt) return true;
  const { attemptTimeout } = call.plan.policy;
  const fairChance = attemptTimeout < Infinity ? attemptTimeout / 2 : FAIR_CHANCE_MS;
  return inherited.dueAt - (attempt.startedAt ?? now()) < fairChance;
}

/** What a failed attempt says of its dependency. A nested call's refusal never reached it. */
export function outcomeOf({ excused, rule, value }: Failure): Outcome {
  if (excused || value instanceof RefusalError) return 'ignored';
  return rule || value instanceof AttemptTimeoutError ? 'failure' : 'rejected';
}

export function runsFallback(call: CallState, failure: Failure, reason: StopReason): boolean {
  if (call.plan.policy.fallback === false || failure.returned || failure.excused) return false;
  return !WITHOUT_FALLBACK.includes(reason);
}

/**
 * Whether a call that ends this way raises *retry-not-allowed*. An unsafe write needs no flag: it is
 * in the operation of every call and request that could repeat it.
 */
export function raisesFlag(call: CallState, failure: Failure, reason: StopReason): boolean {
  if (failure.verdict.flagged || (failure.verdict.vetoed && failure.rule)) return true;
  if (call.plan.policy.retryAt === 'everyLevel' || !failure.rule) return false;
  const switchedOff = reason === 'retryNotAllowed' && !call.plan.runtime.retriesEnabled;
  return call.attempts > 1 || switchedOff || HOLDS.includes(reason);
}

/** When a caller may try again, if the call ends in a refusal that knows. */
export function refusedForMs({ verdict }: Failure, reason: StopReason): number | undefined {
  return REFUSALS.includes(reason) ? verdict.retryAfterMs : undefined;
}
