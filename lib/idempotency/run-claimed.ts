import { textField } from '../classify/field.js';
import { classifyIn } from '../engine/failure.js';
import type { RecordScope } from '../engine/record-scope.js';
import { storage } from '../engine/scope.js';
import { enterWriteShownBy } from '../engine/writes.js';
import type { Claim } from './claim.js';
import type { ClaimedScope } from './claimed-scope.js';
import { IdempotencyError } from './idempotency.error.js';
import type { Outcome } from './record.js';

export interface Ending {
  failed: boolean;
  /** What was returned or thrown. */
  value: unknown;
}

export interface Result extends Ending {
  /** A second run could do better, and could do no harm. */
  retryable: boolean;
  unsafeWrite: true | undefined;
}

/** No retry loop repeats these, yet they say nothing against a later request. */
const CANCELLATIONS = new Set(['AbortError', 'CanceledError', 'CallCancelledError']);

/** Runs `work` in `scope`, which is aborted if the claim is lost. Never rejects. */
export async function runClaimed(
  claim: Claim,
  scope: RecordScope,
  work: () => unknown,
): Promise<Result> {
  claim.onLost = () => {
    const reason = new IdempotencyError('leaseLost', 'The lease on the idempotency key was lost');
    scope.abort({ cause: 'cancelled', reason });
  };
  try {
    const value = await storage.run(scope, work);
    return { failed: false, value, retryable: false, unsafeWrite: undefined };
  } catch (error) {
    return assess(error, scope);
  } finally {
    claim.onLost = undefined;
    scope.end();
  }
}

/** Frees the key, but not while an attempt that timed out is running, nor if that succeeds. */
export async function releaseOnceSettled(
  claim: Claim,
  scope: ClaimedScope,
  outcomeOf: (ending: Ending) => Outcome,
): Promise<void> {
  const conclude = (): Promise<void> =>
    scope.late ? claim.finish(outcomeOf({ failed: false, ...scope.late })) : claim.release();
  if (scope.attempts.size === 0) return conclude();
  void Promise.all(scope.attempts).then(conclude);
}

function assess(error: unknown, scope: RecordScope): Result {
  const verdict = classifyIn(scope, error);
  enterWriteShownBy(scope, error, verdict);
  scope.above?.noteError(error);
  const passing =
    verdict.kind !== 'permanent' ||
    scope.abortion !== undefined ||
    CANCELLATIONS.has(textField(error, 'name'));
  const unsafeWrite = scope.unsafeWrites > 0 || undefined;
  return { failed: true, value: error, retryable: passing && !unsafeWrite, unsafeWrite };
}
