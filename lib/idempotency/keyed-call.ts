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
import { RECORD_KEEPER, type RecordKeeper, type Use } from './record-keeper.js';
import { NOT_STORED } from './record.js';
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
  const claim = await keeper.open(use, input);
  if (!(claim instanceof Claim)) return keeper.repeat(use, claim);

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
  if (result.retryable) {
    await releaseOnceSettled(claim, scope, (late) => keeper.toStored(use, late));
  } else {
    // Only the value would be replayed, and without its status it would read as a success.
    const outcome = !result.failed && ownStatus?.() ? NOT_STORED : keeper.toStored(use, result);
    await claim.finish({ ...outcome, unsafeWrite: result.unsafeWrite });
  }
  if (result.failed) throw result.value;
  return result.value;
}
