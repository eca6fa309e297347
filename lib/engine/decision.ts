import { abortBy, signalsAmong } from '../arguments/signals.js';
import { hasSpentStream } from '../arguments/streams.js';
import { longestTotal, type Schedule } from '../backoff/schedule.js';
import { inLostTransaction } from '../context/writes/transaction.js';
import { AttemptTimeoutError, DeadlineExceededError, RefusalError } from '../errors/errors.js';
import type { SafetyRule } from '../metrics/events.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { BUILT_IN_POLICY } from '../policy/policy.js';
import type { Fault, Outcome } from '../protection/dependency.js';
import { now } from '../time/clock.js';
import type { Attempt } from './attempt.js';
import type { Call } from './call.js';
import type { Failure } from './failure.js';

// Every rule about whether and when a call is retried. Nothing here changes any state.

/** A refusal costs no time, so without a wait an endless call would spin on it. */
const LEAST_WAIT_AFTER_REFUSAL_MS = 50;
/** The time that an attempt with no `attemptTimeout` needs for its failure to count. */
const FAIR_CHANCE_MS = 5000;
/** An endless call has no `maxRetryAfter`, but a server's mistake must not park it for a year. */
const LONGEST_RETRY_AFTER_MS = 24 * 3_600_000;

/** Why the call stops, or the milliseconds to wait before its next attempt. */
export function decide(call: Call, failure: Failure): StopReason | number {
  const reason = reasonToStop(call, failure);
  if (reason) return reason;
  const longestMs = Math.max(call.plan.policy.maxRetryAfter, LONGEST_RETRY_AFTER_MS);
  const waitMs = Math.max(
    backoffFor(call, failure),
    Math.min(askedWaitMs(call, failure), longestMs),
    failure.refused ? LEAST_WAIT_AFTER_REFUSAL_MS : 0,
  );
  return outlastsDeadline(call, waitMs) ? 'deadline' : waitMs;
}

/** One dependency's `Retry-After` says nothing of the next in the list. */
function askedWaitMs({ failover }: Call, { refused, classification }: Failure): number {
  return failover && !refused ? failover.retryAfterMs : (classification.retryAfterMs ?? 0);
}

/** What forbids a retry of this failure, however short the wait. */
function reasonToStop(call: Call, failure: Failure): StopReason | undefined {
  const { policy } = call.plan;
  const { forced } = failure;
  if (isCancellation(call, failure)) return 'cancelled';
  if (!failure.rule) return 'notRetryable';
  if (failure.attempt > 0 && harmOfRepeat(call)) return 'unsafeWrite';
  const objection = call.supervisor?.objectionTo(call);
  if (objection?.overrules) return objection.reason;

  const waitsOut = waitsOutOutages(call, failure);
  if (forced && !(failure.refused && waitsOut)) return forced;
  if (call.tries >= maxAttemptsFor(call, failure)) return 'exhausted';
  const heedsFlag = !waitsOut && policy.retryAt !== 'everyLevel';
  if (failure.vetoed || (heedsFlag && failure.flagged)) return 'retryNotAllowed';
  const tooLong = !waitsOut && askedWaitMs(call, failure) > policy.maxRetryAfter;
  return restraintOn(call) ?? (tooLong ? 'retryAfterTooLong' : undefined);
}

/** What keeps any attempt from starting just now. */
export function obstacleToAttempt(call: Call): StopReason | undefined {
  const aborted = call.aborted ?? call.above?.aborted;
  if (aborted !== undefined) return aborted.cause;
  if (call.failure !== undefined) return obstacleToRetry(call);
  return call.abortable && isPast(call.deadline, 0) ? 'deadline' : undefined;
}

/** What forbids a further attempt just now, whatever the last one did. */
export function obstacleToRetry(call: Call): StopReason | undefined {
  if (call.attempts > 0 && harmOfRepeat(call)) return 'unsafeWrite';
  return restraintOn(call) ?? (outlastsDeadline(call, 0) ? 'deadline' : undefined);
}

/** A shutdown lets a first attempt start, and ask a shared limit, but not wait for its turn. */
export function obstacleToWait(call: Call): StopReason | undefined {
  const exempt = call.failure || call.queuedAt?.asking;
  return obstacleToAttempt(call) ?? (exempt ? undefined : callerHasLeft(call));
}

/** After a write, a remote caller's deadline no longer ends a call, but it still stops retries. */
export function outlastsDeadline(call: Call, waitMs: number): boolean {
  const callerLimit = call.attempts > 0 ? call.above?.bounds.request?.callerLimit : undefined;
  return isPast(Math.min(call.deadline, callerLimit?.dueAt ?? Infinity), waitMs);
}

function isPast(deadline: number, inMs: number): boolean {
  return deadline < Infinity && now() + inMs >= deadline;
}

/** The state of this process is nothing to a call that waits outside it. */
function restraintOn(call: Call): StopReason | undefined {
  if (call.durable) return undefined;
  const held = !call.plan.runtime.retriesEnabled || call.above?.bounds.heldBy;
  // A call that its supervisor held back has its first attempt still to come.
  const isFirst = call.tries === 0 && call.supervisor?.unattended;
  return held && !isFirst ? 'retryNotAllowed' : callerHasLeft(call);
}

function callerHasLeft(call: Call): StopReason | undefined {
  const { supervisor } = call;
  const objection = supervisor?.objectionTo(call);
  if (objection) return objection.reason;
  const gone = call.plan.runtime.closed || call.above?.bounds.request?.disconnected;
  return gone && !supervisor?.unattended ? 'cancelled' : abortedArgument(call);
}

function abortedArgument({ args }: Call): 'deadline' | 'cancelled' | undefined {
  const signal = signalsAmong(args).find(({ aborted }) => aborted);
  return signal && abortBy(signal).cause;
}

/** The caller's own: by a signal among the arguments, or by an abort that `retryOn` does not match. */
function isCancellation(call: Call, { forced, rule, classification, value }: Failure): boolean {
  if (forced === 'cancelled') return true;
  // A durable call has no caller.
  if (call.durable) return false;
  // One from a closure shows only in a retry: the first attempt may have made it for itself.
  const signal = call.left?.abortedSignal;
  if (signal && value === signal.reason && abortBy(signal).cause === 'cancelled') return true;
  return (classification.cancelled && !rule) || abortedArgument(call) === 'cancelled';
}

function harmOfRepeat({ writes, failure, left, args }: Call): SafetyRule | undefined {
  if (writes?.guestOf?.dead) return 'deadTransaction';
  // Writes that may be another call's are looked into before the retry starts.
  if (failure?.doubt ? writes?.undoubted : writes?.count) return 'unsafeWrite';
  return left?.refusedRetry ?? (hasSpentStream(args) ? 'spentStream' : undefined);
}

/** The safety rule, if any, that is behind a stop. */
export function ruleBehind(
  call: Call,
  failure: Failure,
  reason: StopReason,
): SafetyRule | undefined {
  if (reason === 'unsafeWrite') return harmOfRepeat(call);
  if (reason === 'retryNotAllowed') return call.supervisor?.objectionTo(call)?.rule;
  const owner = call.above?.bounds.heldBy ?? call.writes?.guestOf;
  const leftToOwner = owner || call.plan.policy.retryAt === 'here';
  const conflict = reason === 'notRetryable' && failure.classification.kind === 'conflict';
  return conflict && !leftToOwner ? 'transactionConflict' : undefined;
}

function maxAttemptsFor(call: Call, failure: Failure): number {
  return failure.rule?.maxAttempts ?? call.plan.policy.maxAttempts;
}

/** Whether the call waits out flags from beneath, refusals, the budget and a long `Retry-After`. */
function waitsOutOutages(call: Call, failure: Failure): boolean {
  return call.durable || maxAttemptsFor(call, failure) === Infinity;
}

function scheduleFor(call: Call, failure: Failure): Schedule {
  return failure.rule?.backoff ?? call.plan.policy.backoff;
}

function backoffFor(call: Call, failure: Failure): number {
  const failed = Math.max(1, call.attempts - (call.left?.excusedAttempts ?? 0));
  try {
    return scheduleFor(call, failure).wait(failed, failure.value, call.lastWaitMs);
  } catch (fault) {
    call.plan.reportFault('backoff', fault);
    return BUILT_IN_POLICY.backoff.wait(failed, failure.value, call.lastWaitMs);
  }
}

/** The server's `Retry-After`, if it is longer than any wait that the policy would choose. */
export function overlongRetryAfter(call: Call, failure: Failure): number | undefined {
  const askedMs = askedWaitMs(call, failure);
  if (failure.refused || askedMs <= call.plan.policy.maxRetryAfter) return undefined;
  const longestMs = scheduleFor(call, failure).longest(maxAttemptsFor(call, failure) - 1) ?? 0;
  return askedMs > Math.min(longestMs, LONGEST_RETRY_AFTER_MS) ? askedMs : undefined;
}

/** A call that has just backed off may wait for the budget as long as its other backoffs would take. */
export function longestWaitForBudget(call: Call): number {
  const [failure, waited] = [call.failure!, call.lastWaitMs!];
  if (waitsOutOutages(call, failure)) return Infinity;
  const lastWait = maxAttemptsFor(call, failure) - 1;
  const longest = longestTotal(scheduleFor(call, failure), call.attempts, lastWait);
  return (longest ?? waited * (lastWait - call.attempts + 1)) - waited;
}

/** Whether a cancellation, or a short deadline from above, has caused it. Then no fallback runs. */
export function isCausedByCaller(call: Call, failure: Failure, attempt?: Attempt): boolean {
  const { classification, value } = failure;
  if (isCancellation(call, failure)) return true;
  if (!classification.timedOutDownstream && !(value instanceof DeadlineExceededError)) return false;
  const inherited = call.above?.earliestLimit ?? attempt?.startedUnder;
  if (!inherited || inherited.origin === 'service') return false;
  if (inherited.dueAt > (attempt?.limit?.dueAt ?? call.deadline)) return false;
  if (!attempt) return true;
  const { attemptTimeout } = call.plan.policy;
  const fairChance = attemptTimeout < Infinity ? attemptTimeout / 2 : FAIR_CHANCE_MS;
  return inherited.dueAt - attempt.startedAt < fairChance;
}

/** What a failed attempt says of its dependency. A nested call's refusal never reached it. */
export function outcomeOf(call: Call, failure: Failure, attempt: Attempt): Outcome {
  const { causedByCaller, rule, value, classification } = failure;
  // A remote caller must not be able to trip a breaker by sending a short deadline. The app's own limits do.
  const { origin } = call.above?.earliestLimit ?? attempt.startedUnder ?? {};
  const excused = causedByCaller && (origin === 'caller' || isCancellation(call, failure));
  const neverAsked = value instanceof RefusalError || call.supervisor?.turnedAway(value);
  if (excused || neverAsked || attempt.keyIsElsewhere) return 'ignored';
  return rule || classification.kind === 'transient' ? 'failure' : 'rejected';
}

export function faultOf({ plan }: Call, { value, classification }: Failure): Fault {
  const { retryAfterMs, timedOutDownstream } = classification;
  return {
    timedOut:
      timedOutDownstream ||
      value instanceof AttemptTimeoutError ||
      value instanceof DeadlineExceededError,
    retryAfterMs: retryAfterMs && Math.min(retryAfterMs, plan.policy.maxRetryAfter),
  };
}

export function runsFallback(call: Call, failure: Failure, reason: StopReason): boolean {
  if (!call.plan.policy.fallback || failure.returned || failure.causedByCaller) return false;
  if (reason !== 'notRetryable') return reason !== 'unsafeWrite' && reason !== 'cancelled';
  // `retryOn` says what is worth a retry, and not what is an outage.
  return failure.attempt > 0 && failure.classification.kind === 'transient' && !harmOfRepeat(call);
}

/**
 * Whether a call that ends this way raises *retry-not-allowed*. An unsafe write needs no flag: every
 * call and request that could repeat it has counted it.
 */
export function raisesFlag(call: Call, failure: Failure, reason: StopReason): boolean {
  if (failure.classification.flagged || failure.vetoed) return true;
  if (call.plan.policy.retryAt === 'everyLevel' || !failure.rule) return false;
  // The owner of the transaction is the one to try again.
  if (reason === 'unsafeWrite' && call.writes?.guestOf) return false;
  const switchedOff = reason === 'retryNotAllowed' && !call.plan.runtime.retriesEnabled;
  const heldBack = failure.refused || reason === 'budget' || reason === 'retryAfterTooLong';
  return (call.tries > 1 && !inLostTransaction(call.above)) || switchedOff || heldBack;
}
