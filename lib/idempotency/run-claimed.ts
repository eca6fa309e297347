import type { HttpException } from '@nestjs/common';
import { classify } from '../classify/classify.js';
import { field } from '../classify/field.js';
import { classifyIn } from '../engine/failure.js';
import { isResponse } from '../engine/responses.js';
import { storage } from '../context/scope.js';
import { traceFailure } from '../context/writes/borrowed.js';
import { enterWriteShownBy } from '../context/writes/shown-write.js';
import { hasWritten } from '../context/writes/write-log.js';
import type { ResponseHead } from '../instrument/http-server/platform-response.js';
import { leaseLost, type Claim } from './claims/claim.js';
import type { RecordScope } from './record-scope.js';
import { NOT_STORED, type StoredResult } from './record.js';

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

/** From a dependency, these speak of our credentials, which will be mended, and not of the request. */
const CREDENTIALS_REFUSED = new Set<unknown>([401, 403]);

/**
 * Runs `work` in `scope`, which is aborted if the claim is lost. Never rejects. `failedResponse`
 * gives the failure, if any, that `work` has set on its HTTP response.
 */
export async function runClaimed(
  claim: Claim,
  scope: RecordScope,
  work: () => unknown,
  failedResponse?: () => ResponseHead | undefined,
): Promise<Result> {
  claim.onLost = () => scope.abort({ cause: 'cancelled', reason: leaseLost() });
  try {
    // Async, since a query builder starts its work only at `then`, and must do so inside the scope.
    const value = await scope.withCommitKnown(storage.run(scope, async () => work()));
    if (scope.lastCommit?.joined === false && hasWritten(scope)) {
      scope.claimedFor.refuse(
        'it is transactional, and wrote without joining a transaction. Do its writes in joinTransaction(), or remove transactional.',
      );
    }
    return assessValue(value, failedResponse?.(), scope);
  } catch (error) {
    return assessError(error, scope);
  } finally {
    claim.onLost = undefined;
    scope.end();
  }
}

/** Frees the key, but not while an attempt that timed out is running, nor if that succeeds or writes. */
export async function releaseOnceSettled(
  claim: Claim,
  scope: RecordScope,
  toStored: (ending: Ending) => StoredResult,
): Promise<void> {
  const conclude = (): Promise<void> => {
    if (scope.late) return claim.finish(toStored({ failed: false, ...scope.late }));
    return hasWritten(scope) ? claim.finish({ ...NOT_STORED, unsafeWrite: true }) : claim.release();
  };
  if (scope.unsettled.size === 0) return conclude();
  void Promise.all(scope.unsettled).then(conclude);
}

/** Whether a later request may fare better than one that got this answer. */
export function isPassingResponse(response: ResponseHead): boolean {
  return response.status >= 500 || classify(response).kind !== 'permanent';
}

function assessValue(value: unknown, set: ResponseHead | undefined, scope: RecordScope): Result {
  const returnsFailure = isResponse(value) && value.status >= 400;
  if (returnsFailure) traceFailure(scope, scope.startedAt, value);
  const passing = set ? isPassingResponse(set) : returnsFailure && !isFinal(value);
  const unsafeWrite = ((set || returnsFailure) && hasWritten(scope)) || undefined;
  return { failed: false, value, retryable: passing && !unsafeWrite, unsafeWrite };
}

function assessError(error: unknown, scope: RecordScope): Result {
  traceFailure(scope, scope.startedAt, error);
  const classification = classifyIn(scope, error);
  enterWriteShownBy(scope, error, classification);
  scope.above?.noteError(error);
  const passing =
    classification.kind !== 'permanent' || scope.aborted !== undefined || !isFinal(error);
  const unsafeWrite = hasWritten(scope) || undefined;
  return { failed: true, value: error, retryable: passing && !unsafeWrite, unsafeWrite };
}

/**
 * Judged without the response that came before it. A guess from a handled 404 costs a retry loop one
 * attempt, but here it would be replayed for a day.
 */
function isFinal(error: unknown): boolean {
  const { kind, status = 0, cancelled } = classify(error);
  if (kind !== 'permanent' || cancelled || status >= 500) return false;
  return !CREDENTIALS_REFUSED.has(status) || isHttpException(error);
}

/** Also one from another copy of Nest. */
export function isHttpException(error: unknown): error is HttpException {
  return typeof field(error, 'getStatus') === 'function';
}
