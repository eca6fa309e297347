import { isObservable } from 'rxjs';
import { bindingOf } from '../nest/binding.js';
import { Setting } from '../settings/setting.js';
import { Claim } from './claims/claim.js';
import { RecordScope } from './record-scope.js';
import { inputOfCall } from '../serialization/fingerprint.js';
import { PlatformResponse } from '../instrument/http-server/platform-response.js';
import { watchOwnStatus } from './http/own-status.js';
import { readIdentifier } from './idempotency.options.js';
import type { IdempotentMethod } from './idempotent-method.js';
import { awaitTurn, deliveryTo, isUndecided, resultFor } from './message-record.js';
import { RECORD_KEEPER, type RecordKeeper, type Use } from './record-keeper.js';
import { isCommitMark, NOT_STORED, type StoredResult } from './record.js';
import { releaseOnceSettled, runClaimed } from './run-claimed.js';

export const NOT_A_PROMISE =
  'returns an Observable. With key, return a Promise: use lastValueFrom().';

export interface Kept {
  [RECORD_KEEPER]?: RecordKeeper;
}

/** A call of a method that has `@Idempotent({ key })`. */
export async function callWithKey(
  method: IdempotentMethod,
  self: Kept | undefined,
  args: unknown[],
): Promise<unknown> {
  const keeper = self?.[RECORD_KEEPER];
  if (!keeper) {
    return method.refuse(
      'its object has no store. Import IdempotencyModule.forRoot(), and let Nest provide the object.',
    );
  }
  const { key, fingerprint } = method.options;
  const name = method.nameFor(self);
  const given = await key!.apply(self, args);
  const use: Use = {
    method,
    name,
    scope: null,
    key: readIdentifier(given, new Setting(name, 'key(...)')),
  };
  const input = fingerprint ? await fingerprint.apply(self, args) : inputOfCall(args);
  const delivery = deliveryTo(method);
  let claim: Claim | StoredResult;
  try {
    claim = await keeper.open(use, input);
  } catch (error) {
    claim = await awaitTurn(method, error, () => keeper.open(use, input));
  }
  if (!(claim instanceof Claim)) {
    delivery?.forgetMeans();
    // Nobody wants the result of an event or a job, so it is enough that the method has run.
    const isDone = delivery?.isEvent
      ? claim.state === 'notStored' && !claim.unsafeWrite
      : isCommitMark(claim) && method.isDeferred;
    return isDone ? undefined : keeper.repeat(use, claim);
  }

  const scope = new RecordScope(bindingOf(self).runtime, claim, method);
  const response = PlatformResponse.among(args);
  const ownStatus = response && watchOwnStatus(response, scope);
  const run = (): unknown => method.site.method.apply(self, args);
  const result = await runClaimed(claim, scope, run, ownStatus);
  if (isObservable(result.value)) {
    // Nothing has run yet, so the key must not be marked done.
    await claim.release();
    method.refuse(NOT_A_PROMISE);
  }
  const verdict = delivery?.speaksFor(scope) ? delivery : undefined;
  const record = (): Promise<void> => {
    const final = verdict ? resultFor(verdict, result, scope) : result;
    if (final.retryable)
      return releaseOnceSettled(claim, scope, (late) => keeper.toStored(use, late));
    // Only the value would be replayed, and without its status it would read as a success.
    const outcome = !final.failed && ownStatus?.() ? NOT_STORED : keeper.toStored(use, final);
    return claim.finish({ ...outcome, unsafeWrite: final.unsafeWrite });
  };
  // Not awaited, since it may be an interceptor that settles the message.
  if (verdict && isUndecided(verdict, result))
    void verdict
      .decided()
      .then(record)
      .catch(() => {});
  else await record();
  if (!result.failed) return result.value;
  // Only the answer to its `COMMIT` was lost, so an event or a job has done its work.
  const isDone = claim.lastCommit?.fate === 'committed' && (delivery?.isEvent || method.isDeferred);
  if (!isDone) throw result.value;
  delivery?.forgetMeans();
  return undefined;
}
