import { fromEvent, isObservable, lastValueFrom, takeUntil } from 'rxjs';
import type { Attempt } from './attempt.js';
import { storage } from '../context/scope.js';

/** What a method returned, as a promise. */
export function asPromise(attempt: Attempt, result: unknown): Promise<unknown> {
  const isNative = result instanceof Promise && result.constructor === Promise;
  return isNative ? result : storage.run(attempt, begin, attempt, result);
}

/** A query builder or an Observable starts its work only now, and must do so inside the attempt. */
function begin(attempt: Attempt, result: unknown): Promise<unknown> {
  if (!isObservable(result)) return Promise.resolve(result);
  const source = attempt.abortable
    ? result.pipe(takeUntil(fromEvent(attempt.signal, 'abort')))
    : result;
  return lastValueFrom(source, { defaultValue: undefined });
}
