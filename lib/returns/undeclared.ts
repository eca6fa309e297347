import { Readable } from 'node:stream';
import { storage } from '../context/scope.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call, Follow } from '../engine/call.js';
import { run } from '../engine/retry.js';
import { undoAttempt } from '../engine/start-attempt.js';
import { followPromise, type Start } from './promise.js';
import { OBSERVABLE, PROMISE, RETURN_TYPES, type ResultType } from './return-types.js';

/**
 * Calls a method whose declaration does not say what it returns. Only running it tells, and running
 * it an extra time could repeat a write. So it runs at once as the first attempt, and a stream that
 * it gives is kept for its first reader. `seen` has what the method's calls have returned so far.
 */
export function callUndeclared(newCall: () => Call, seen: Set<ResultType>): object {
  const call = newCall();
  const likelyPromise = seen.size === 1 && seen.has(PROMISE);
  let returnedPromise: boolean | undefined;
  let unread: UnreadStream | undefined;
  call.abortable = !likelyPromise;
  const follow: Follow = (...args) => {
    const [attempt, result] = args;
    const types = RETURN_TYPES.filter((type) => type.matches(result));
    const isStream = types.some((type) => type !== PROMISE);
    if (!attempt.fallbackFor) {
      for (const type of isStream ? types : [PROMISE]) seen.add(type);
      returnedPromise = !isStream;
    }
    return isStream ? (unread = new UnreadStream(call, args)).stop : followPromise(...args);
  };
  call.follow = follow;
  const outcome = run(call);
  if (returnedPromise ?? likelyPromise) {
    call.follow = followPromise;
    return outcome;
  }

  let spent = false;
  // A failure is heard only by a reader, and a refusal only by one in that turn of the event loop.
  const expire = (): unknown => call.attempts === 0 && setImmediate(() => (spent = true));
  outcome.then(expire, expire);
  const start: Start = () => {
    if (spent) return [newCall(), run];
    spent = true;
    return [call, () => unread?.read() ?? outcome];
  };
  // A call that was refused or threw at once has shown nothing. A method that has also returned
  // promises may be awaited, and must run then too.
  const possible = seen.size > 0 ? [...seen] : RETURN_TYPES;
  return possible.length === 1 ? possible[0].wrap(start) : anyOf(possible, start);
}

/**
 * Its work may have begun, as in `from(fetch(url))`, so the attempt keeps its permits for a reader
 * who comes in this turn of the event loop. After that it is undone, and the reader runs it anew.
 */
class UnreadStream {
  private stopReading: (() => void) | undefined = undefined;
  private readonly turnEnd = setImmediate(() => this.putAside());
  private readonly attempt: Attempt;

  constructor(
    private readonly call: Call,
    private readonly args: Parameters<Follow>,
  ) {
    [this.attempt] = args;
    this.attempt.abortable = true;
    // Its error would end the process now, and is thrown to its reader anyway.
    if (args[1] instanceof Readable) args[1].on('error', () => {});
  }

  readonly stop = (): void => (this.stopReading ?? (() => this.attempt.endUntracked()))();

  /** Gives the call's new outcome, if it had to be run anew. */
  read(): Promise<unknown> | undefined {
    const { call, attempt } = this;
    clearImmediate(this.turnEnd);
    // The reader's own deadline and flag must apply, if they are not the caller's.
    if (storage.getStore() !== attempt.parent) this.putAside();
    if (call.prepared) {
      attempt.moveUnder(storage.getStore());
      // A gate may refuse it this time.
      return run(call).finally(() => call.prepared?.end());
    }
    if (!attempt.aborted) this.stopReading = call.follow(...this.args);
    return undefined;
  }

  private putAside(): void {
    const { call, attempt } = this;
    if (call.prepared || attempt.aborted || attempt.fallbackFor) return;
    undoAttempt(call, attempt);
    const { method } = call;
    call.method = () => {
      call.method = method;
      return this.args[1];
    };
  }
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
