import type { StopReason } from '../metrics/stop-reason.js';
import { failureFor } from './start-attempt.js';
import { announceStop } from './announcements.js';
import { Attempt } from './attempt.js';
import type { Call, Method } from './call.js';
import { raisesFlag, runsFallback } from './decision.js';
import { Failure, noteFlagOn } from './failure.js';
import { refund } from './payment.js';
import { discard, holdsResponse } from './responses.js';
import { finish, keepFailure, runAttempt } from './run-attempt.js';

/** Ends a call that makes no further attempt: with its fallback's answer, or else its failure. */
export function stop(call: Call, why: StopReason): unknown {
  refund(call);
  const last = call.failure!;
  const failure = last.forced === why ? last : failureFor(call, why);
  if (last.returned && failure !== last) discard(last.value);
  const reason = call.scheduler?.beforeStop(why, failure) ?? why;
  const fallback = runsFallback(call, failure, reason);
  announceStop(call, failure, reason, fallback);
  call.supervisor?.noteStop(call, reason, failure.value);
  return fallback ? runFallback(call, failure, reason) : fail(call, failure, reason, failure.value);
}

async function runFallback(call: Call, failure: Failure, reason: StopReason): Promise<unknown> {
  if (call.aborted?.cause === 'cancelled') return fail(call, failure, reason, failure.value);
  const { fallback } = call.plan.policy;
  const method: Method = function (...args) {
    const answer =
      typeof fallback === 'string' ? (this as Record<string, Method>)[fallback] : fallback;
    return (answer as Method).call(this, failure.value, ...args);
  };
  call.fellBack = true;
  const attempt = (call.activity = new Attempt(call, Math.max(1, call.attempts), reason));
  // Before it runs, since the fallback may need the connection.
  if (!holdsResponse(failure.value)) call.left?.releaseResponses();
  const outcome = await runAttempt(
    call,
    attempt,
    keepFailure,
    call.scheduler?.restore(method) ?? method,
  );
  if (!(outcome instanceof Failure)) return outcome;
  attempt.passUp();
  return fail(call, failure, reason, outcome.value);
}

/** Throws `value`, or returns it if it is a result that would have been retried. */
function fail(call: Call, failure: Failure, reason: StopReason, value: unknown): unknown {
  const { above } = call;
  if (failure.feedback) above?.takeIn(failure.feedback);
  above?.noteError(value);
  if (raisesFlag(call, failure, reason)) {
    above?.raiseFlag(failure.refused ? failure.classification.retryAfterMs : undefined);
    noteFlagOn(value);
  }
  if (!failure.returned && !holdsResponse(value)) call.left?.releaseResponses();
  call.plan.counters.countStop('failures', reason);
  finish(call);
  if (failure.returned) return value;
  throw value;
}
