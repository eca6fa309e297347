import { storage } from '../context/scope.js';
import { undoAttempt } from '../engine/admission.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call } from '../engine/call.js';
import { run } from '../engine/retry.js';
import { followPromise } from './promise.js';
import { OBSERVABLE, PROMISE, RETURN_TYPES, type ResultType, type Start } from './return-types.js';

/**
 * Calls a method whose declaration does not say what it returns. Only running it tells, and running
 * it an extra time could repeat a write. So it runs at once as the first attempt, and if it gives a
 * stream, that attempt is put aside for the stream's first reader.
 *
 * `seen` has what the method's calls have returned so far.
 */
export function callUndeclared(newCall: () => Call, seen: Set<ResultType>): object {
  const call = newCall();
  const likelyPromise = seen.size === 1 && seen.has(PROMISE);
  let types: ResultType[] | undefined;
  call.abortable = !likelyPromise;
  call.follow = (attempt, result, resolve, reject) => {
    if (attempt.fallbackFor) return followPromise(attempt, result, resolve, reject);
    types = RETURN_TYPES.filter((type) => type.matches(result));
    for (const type of types.length > 0 ? types : [PROMISE]) seen.add(type);
    if (types.every((type) => type === PROMISE))
      return followPromise(attempt, result, resolve, reject);
    putAside(call, attempt, result);
    return () => {};
  };
  const outcome = run(call);
  if (types ? !call.prepared : likelyPromise) {
    call.follow = followPromise;
    return outcome;
  }

  // As with any stream, a failure is heard only by a reader.
  outcome.catch(() => {});
  let read = false;
  const start: Start = () => {
    if (read) return [newCall(), run];
    read = true;
    call.follow = followPromise;
    return [call, () => (call.prepared ? resume(call, call.prepared) : outcome)];
  };
  // A call that was refused or threw at once has shown nothing. A method that has also returned
  // promises may be awaited, and must run then too.
  const possible = seen.size > 0 ? [...seen] : RETURN_TYPES;
  return possible.length === 1 ? possible[0].wrap(start) : anyOf(possible, start);
}

function putAside(call: Call, attempt: Attempt, result: unknown): void {
  undoAttempt(call, attempt);
  attempt.abortable = true;
  const { method } = call;
  call.method = () => {
    call.method = method;
    return result;
  };
}

function resume(call: Call, attempt: Attempt): Promise<unknown> {
  attempt.moveUnder(storage.getStore());
  const outcome = run(call);
  // A gate may refuse it this time.
  return call.prepared ? outcome.finally(() => call.prepared?.end()) : outcome;
}

/** One object that can be read as any of `types`. */
function anyOf(types: readonly ResultType[], start: Start): object {
  const result = types.includes(OBSERVABLE) ? OBSERVABLE.wrap(start) : {};
  for (const type of types) {
    let wrapped: object | undefined;
    for (const member of type.members) {
      Reflect.set(result, member, (...args: unknown[]): unknown => {
        wrapped ??= type.wrap(start);
        return Reflect.apply(Reflect.get(wrapped, member), wrapped, args);
      });
    }
  }
  return result;
}
