import { AsyncResource } from 'node:async_hooks';
import { beginWrite } from '../context/writes/write.js';
import { CallCancelledError, DeadlineExceededError, type RefusalError } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Admission } from '../protection/dependency.js';
import { Attempt } from './attempt.js';
import type { Call } from './call.js';
import {
  isCausedByCaller,
  obstacleToAttempt,
  obstacleToWait,
  outlastsDeadline,
} from './decision.js';
import { forcedFailure, type Failure } from './failure.js';
import { discard } from './responses.js';
import type { OnFailure } from './run-attempt.js';
import { wait } from './wait.js';

/** Asks the dependency's gates to let an attempt start. Undefined if it has no gates. */
export function admit(call: Call): Admission | Failure | undefined {
  const obstacle = obstacleToAttempt(call);
  if (obstacle) return failureFor(call, obstacle);
  const admission = call.dependency!.admit(call);
  if (admission === undefined) return undefined;
  if ('reason' in admission) return forcedFailure(admission.reason, admission);
  const tooLate = admission.queued && outlastsDeadline(call, admission.delayMs);
  // A listener that heard a gate change may have ended the call.
  if (!tooLate && !call.aborted) return admission;
  admission.undo();
  return failureFor(call, call.aborted?.cause ?? 'deadline');
}

/** Waits in a gate's queue, and gives what `start` comes to. A freed slot is taken up at once. */
export async function awaitTurn(
  call: Call,
  admission: Admission,
  start: () => Promise<unknown>,
  onFailure: OnFailure,
): Promise<unknown> {
  // The turn comes in the async context of whoever frees the slot.
  const context = new AsyncResource('RetryableTurn');
  let started: Promise<unknown> | undefined;
  let refusal: RefusalError | undefined;
  call.queuedAt = admission;
  const interrupted = await wait(call, call.ownDeadline, 'deadline', (done) => {
    admission.onDelay((delayMs) => {
      const obstacle = outlastsDeadline(call, delayMs) ? 'deadline' : obstacleToWait(call);
      if (obstacle) done(obstacle);
    });
    admission.onTurn((refused) => {
      refusal = refused;
      const obstacle = refused?.reason ?? obstacleToAttempt(call);
      done(obstacle);
      if (!obstacle) started = context.runInAsyncScope(start);
    });
    return (stopped) => stopped && admission.undo();
  });
  if (!interrupted) return started;
  const failure = refusal ? forcedFailure(interrupted, refusal) : failureFor(call, interrupted);
  return onFailure(call, failure);
}

/** What a call ends with when something stops it between attempts: mostly its last failure. */
export function failureFor(call: Call, reason: StopReason): Failure {
  const aborted = call.aborted ?? call.above?.aborted;
  if (reason === 'cancelled' && aborted?.cause === 'cancelled') {
    return forcedFailure(reason, aborted.reason);
  }
  if (call.failure) return call.failure.force(reason);
  const error = reason === 'deadline' ? new DeadlineExceededError() : new CallCancelledError();
  const failure = forcedFailure(reason, error);
  failure.causedByCaller = isCausedByCaller(call, failure);
  return failure;
}

export function startAttempt(call: Call, admission: Admission | undefined): Attempt {
  const { counters, policy } = call.plan;
  if (call.failure !== undefined) prepareRetry(call, call.failure);
  if (call.attempts > 0) call.left?.retrying();
  counters.attempts++;
  if (++call.attempts > 1) counters.retries++;
  const attempt = call.prepared ?? new Attempt(call, call.attempts);
  attempt.paidBy = call.paidBy;
  call.prepared = call.paidBy = undefined;
  call.activity = attempt;
  attempt.dependency = call.dependency;
  call.failover?.started(call.dependency!.name);
  attempt.admission = admission;
  if (admission !== undefined || call.abortable) attempt.startClock(call.ownDeadline);
  if (policy.idempotent === false) beginWrite(attempt, 'declared');
  return attempt;
}

/** Undoes `startAttempt` and `Call.open`. The next `run` of the call starts with this same attempt. */
export function undoAttempt(call: Call, attempt: Attempt): void {
  const { counters } = call.plan;
  attempt.undo();
  counters.attempts--;
  if (call.attempts-- > 1) counters.retries--;
  call.activity = undefined;
  call.prepared = attempt;
  call.leave();
}

function prepareRetry(call: Call, failure: Failure): void {
  // A hedge starts beside an attempt whose responses are still wanted.
  if (failure.attempt === call.attempts) call.left?.releaseResponses();
  // If the retry's body turns out to be spent, it is aborted and this failure is the call's answer.
  call.abortable = true;
  call.supervisor?.noteRetry(call);
  if (failure.returned && !call.left?.hasUploaded) discard(failure.value);
}
