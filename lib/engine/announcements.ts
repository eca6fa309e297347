import { summarize } from '../classify/summary.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Call } from './call.js';
import { overlongRetryAfter, ruleBehind } from './decision.js';
import type { Failure } from './failure.js';

export function announceRetry(call: Call, waitMs: number): void {
  const failure = call.failure!;
  call.plan.runtime.events.emit({
    type: 'retry',
    method: call.plan.name,
    attempt: call.attempts,
    waitMs,
    error: summarize(failure.value, failure.classification),
    overlongRetryAfterMs: overlongRetryAfter(call, failure),
  });
}

export function announceStop(
  call: Call,
  failure: Failure,
  reason: StopReason,
  fallback: boolean,
): void {
  const withheldBy = ruleBehind(call, failure, reason);
  call.plan.runtime.events.emit({
    type: 'stopped',
    method: call.plan.name,
    attempts: call.attempts,
    reason,
    error: summarize(failure.value, failure.classification),
    fallback,
    withheldBy,
    write: withheldBy === 'unsafeWrite' ? (call.writes?.kind ?? 'http') : undefined,
  });
}

/** Calls the policy's `onRetry`, whose failure changes nothing. */
export async function tellOnRetry(
  { plan, self, attempts, failure }: Call,
  waitMs: number,
): Promise<void> {
  const { value, returned } = failure!;
  const { onRetry } = plan.policy;
  const outcome = returned ? { error: undefined, result: value } : { error: value };
  try {
    if (onRetry)
      await onRetry.call(self, { method: plan.name, attempt: attempts, waitMs, ...outcome });
  } catch (fault) {
    plan.reportFault('onRetry', fault);
  }
}
