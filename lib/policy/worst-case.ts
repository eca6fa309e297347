import { longestTotal } from '../backoff/schedule.js';
import { LONGEST_OVERTIME_MS } from '../protection/budget/overtime.js';
import { GATES } from '../protection/gates.js';
import type { Policy } from './policy.js';

/** Milliseconds are `Infinity` where the policy sets no bound. */
export interface WorstCase {
  /** The most that the policy or any of its rules allows. */
  attempts: number;
  /** All backoffs at their longest. `Infinity` for a backoff function. */
  backoffMs: number;
  /**
   * The whole call: attempts, queues, and waits lengthened by `Retry-After` or the budget. It leaves out
   * `onRetry`, the fallback, and queues that only another method of the dependency declares.
   */
  durationMs: number;
}

export function worstCase(policy: Policy): WorstCase {
  const strategies = [...(policy.retryOn ?? []), {}].map((rule) => ({ ...policy, ...rule }));
  const attempts = Math.max(...strategies.map(({ maxAttempts }) => maxAttempts));
  const retries = attempts - 1;
  // Each failure can match another rule, so each wait can be that of the slowest backoff.
  const longest = (attempt: number): number =>
    Math.max(...strategies.map(({ backoff }) => backoff.longest(attempt) ?? Infinity));
  const backoffMs = retries && longestTotal({ ...policy.backoff, longest }, 1, retries)!;
  // A retry can wait for the budget as long as all the backoffs that are left, and then overtime.
  const overtimeMs = policy.budget === false ? 0 : LONGEST_OVERTIME_MS;
  const waitsMs = retries && retries * (Math.max(backoffMs, policy.maxRetryAfter) + overtimeMs);
  const queuesMs = GATES.reduce((sum, gate) => {
    const settings = policy[gate.option];
    return sum + ((settings && gate.longestWaitMs?.(settings, policy)) || 0);
  }, 0);
  const durationMs = attempts * (policy.attemptTimeout + queuesMs) + waitsMs;
  return { attempts, backoffMs, durationMs: Math.min(policy.totalTimeout, durationMs || Infinity) };
}
