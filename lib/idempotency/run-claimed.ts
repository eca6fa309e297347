import { textField } from '../classify/field.js';
import { classifyIn } from '../engine/failure.js';
import type { RecordScope } from '../engine/record-scope.js';
import { storage } from '../engine/scope.js';
import { enterWriteShownBy } from '../engine/writes.js';
import type { Claim } from './claim.js';
import { IdempotencyError } from './idempotency.error.js';

export interface Result {
  failed: boolean;
  /** What was returned or thrown. */
  value: unknown;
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

function assess(error: unknown, scope: RecordScope): Result {
  const verdict = classifyIn(scope, error);
  enterWriteShownBy(scope, error, verdict);
  const { above } = scope;
  if (above) above.lastError = error;
  const passing =
    verdict.kind !== 'permanent' ||
    scope.abortion !== undefined ||
    CANCELLATIONS.has(textField(error, 'name'));
  const unsafeWrite = scope.unsafeWrites > 0 || undefined;
  return { failed: true, value: error, retryable: passing && !unsafeWrite, unsafeWrite };
}
