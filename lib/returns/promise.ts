import { fromEvent, isObservable, lastValueFrom, takeUntil } from 'rxjs';
import { storage } from '../context/scope.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call, Follow } from '../engine/call.js';
import { discard } from '../engine/responses.js';
import { isNativePromise } from '../engine/run-attempt.js';

/** Gives an adapter the call, and the way to run it once the adapter has set `follow`. */
export type Start = () => [call: Call, run: (call: Call) => Promise<unknown>];

/** Awaits a promise, a plain value, or the last value of an Observable. */
export const followPromise: Follow = (attempt, result, resolve, reject) => {
  // A query builder or an Observable starts its work only now, and must do so inside the attempt.
  const promise = isNativePromise(result)
    ? result
    : storage.run(attempt, toPromise, attempt, result);
  promise.then(resolve, reject);
  // Nothing stops a promise, so an aborted attempt lasts until it settles.
  return () => void promise.then(discard, () => {}).then(() => attempt.end());
};

function toPromise(attempt: Attempt, result: unknown): Promise<unknown> {
  if (!isObservable(result)) return Promise.resolve(result);
  const source = attempt.abortable
    ? result.pipe(takeUntil(fromEvent(attempt.signal, 'abort')))
    : result;
  return lastValueFrom(source, { defaultValue: undefined });
}
