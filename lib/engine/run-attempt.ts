import { tellsOfSpentBody } from '../arguments/streams.js';
import { storage } from '../context/scope.js';
import { traceSuccess } from '../context/writes/borrowed.js';
import { enterWriteShownBy } from '../context/writes/shown-write.js';
import { AttemptTimeoutError, cancellation } from '../errors/errors.js';
import { failedHost } from '../protection/budget/failed-host.js';
import { now } from '../time/clock.js';
import type { Attempt } from './attempt.js';
import type { Call, Method } from './call.js';
import { faultOf, isCausedByCaller, outcomeOf } from './decision.js';
import { assessError, assessResult, Failure, forcedFailure } from './failure.js';

export type OnFailure = (call: Call, failure: Failure) => unknown;

/** Makes the failure itself the attempt's outcome. */
export const keepFailure: OnFailure = (_, failure) => failure;

/** The first value of a stream that has ended without one. */
export const NO_VALUE = Symbol('no value');

/** Runs `method` in the attempt's scope. Gives its value, or what `onFailure` makes of its failure. */
export function runAttempt(
  call: Call,
  attempt: Attempt,
  onFailure: OnFailure,
  method: Method = call.method,
): Promise<unknown> {
  let settled: Promise<unknown>;
  try {
    if (!attempt.fallbackFor) call.plan.runtime.hooks?.beforeAttempt(call);
    const result: unknown = storage.run(attempt, Reflect.apply, method, call.self, call.args);
    const asItIs = isNativePromise(result) && !attempt.abortable;
    settled = asItIs ? result : settlementOf(call, attempt, result);
  } catch (error) {
    attempt.end();
    settled = Promise.reject(error);
  }
  return settled.then(
    (value) => {
      // A stream has had its first value accepted as it came.
      if (attempt.ended && !attempt.aborted) return value;
      const failure = accept(call, attempt, value);
      return failure ? onFailure(call, failure) : value;
    },
    (error: unknown) =>
      onFailure(call, error instanceof Failure ? error : threw(call, attempt, error)),
  );
}

/** A subclass, such as an SDK's, may start its work only when it is awaited. */
export function isNativePromise(value: unknown): value is Promise<unknown> {
  return value instanceof Promise && value.constructor === Promise;
}

/** Settles as the method's result does, or as soon as the attempt is aborted. */
function settlementOf(call: Call, attempt: Attempt, result: unknown): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const stopWork = call.follow(attempt, result, resolve, reject);
    // Named first: V8 takes a function that is assigned straight to a property to be long-lived.
    const onAbort = (): void => {
      reject(attempt.aborted!.reason);
      stopWork();
    };
    if (attempt.aborted) onAbort();
    else attempt.onAbort = onAbort;
  });
}

/** Judges what an attempt has come to. If it gives no failure, the call has finished with `value`. */
export function accept(call: Call, attempt: Attempt, value: unknown): Failure | undefined {
  if (attempt.aborted) return threw(call, attempt, attempt.aborted.reason);
  attempt.end();
  const { counters, runtime, name } = call.plan;
  if (attempt.fallbackFor) {
    counters.countStop('fallbacks', attempt.fallbackFor);
    return finish(call);
  }
  const failure = value === NO_VALUE ? undefined : assessResult(call.plan, value, attempt);
  if (failure?.rule) return reportFailure(call, attempt, failure);
  traceSuccess(attempt, attempt.since, value);
  attempt.passUp();
  counters.successes++;
  const { activity } = call;
  finish(call);
  // Any hedges beside it have lost.
  if (activity !== attempt) activity?.abort(cancellation());
  if (failure) attempt.report('failure', faultOf(call, failure));
  else attempt.report('success');
  if (attempt.number > 1) {
    counters.successesAfterRetry++;
    runtime.events.emit({ type: 'recovered', method: name, attempts: call.attempts });
  }
  return undefined;
}

export function finish(call: Call): undefined {
  call.plan.counters.durations.record(now() - call.startedAt);
  call.finish();
}

function threw(call: Call, attempt: Attempt, error: unknown): Failure {
  const { aborted } = attempt;
  if (!aborted) attempt.end();
  if (attempt.fallbackFor) return forcedFailure(attempt.fallbackFor, error, attempt);
  if (call.failure && tellsOfSpentBody(error)) call.leftovers.refusedRetry = 'spentStream';
  if (call.left?.refusedRetry && call.failure && !call.aborted) {
    attempt.report('ignored');
    return call.failure.force('unsafeWrite');
  }
  const timedOut = aborted?.cause === 'deadline' && aborted.reason instanceof AttemptTimeoutError;
  const failure =
    aborted && !timedOut
      ? forcedFailure(aborted.cause, aborted.reason, attempt)
      : assessError(call.plan, aborted ? aborted.reason : error, attempt);
  return reportFailure(call, attempt, failure);
}

function reportFailure(call: Call, attempt: Attempt, failure: Failure): Failure {
  enterWriteShownBy(attempt, failure.value, failure.classification);
  call.left?.resends?.attemptFailed();
  failure.causedByCaller = isCausedByCaller(call, failure, attempt);
  call.failover?.failed(attempt.dependencyName!, failure.classification.retryAfterMs);
  const outcome = outcomeOf(call, failure, attempt);
  if (outcome === 'failure') failure.host = failedHost(call.left?.failedUrl, failure.value);
  attempt.report(outcome, outcome === 'failure' ? faultOf(call, failure) : undefined, failure.host);
  return failure;
}
