import { isObservable, Observable, throwError } from 'rxjs';
import { isAsyncIterable, RetriedIterator } from './async-iterable.js';
import { deliverTo } from './observable.js';
import { followPromise, type Start } from './promise.js';

/** What a `@Retryable` method can return. A new type is one adapter over the loop, and a row here. */
export interface ResultType {
  /** Whether a result, or the prototype of the declared return type, is of this type. */
  matches(result: unknown): boolean;
  /** The `Symbol.toStringTag` of a function that always returns it. */
  readonly functionTag?: string;
  /** What the caller is given. A type that can be read twice calls `start` for each reading. */
  wrap(start: Start): object;
  /** One that fails with `error`, for a call that cannot be made. */
  failing(error: unknown): object;
  /** The members by which a caller reads it. */
  readonly members: readonly (string | symbol)[];
}

export const PROMISE: ResultType = {
  matches: (result) => typeof (result as PromiseLike<unknown> | undefined)?.then === 'function',
  functionTag: 'AsyncFunction',
  wrap(start) {
    const [call, run] = start();
    call.follow = followPromise;
    return run(call);
  },
  failing: (error) => Promise.reject(error),
  members: ['then', 'catch', 'finally'],
};

export const OBSERVABLE: ResultType = {
  matches: isObservable,
  wrap: (start) => new Observable((subscriber) => deliverTo(subscriber, ...start())),
  failing: (error) => throwError(() => error),
  members: [],
};

const ASYNC_ITERABLE: ResultType = {
  matches: isAsyncIterable,
  functionTag: 'AsyncGeneratorFunction',
  wrap: (start) => new RetriedIterator(start),
  async *failing(error) {
    yield Promise.reject(error);
  },
  members: [Symbol.asyncIterator, 'next', 'return', 'throw'],
};

export const RETURN_TYPES: readonly ResultType[] = [PROMISE, OBSERVABLE, ASYNC_ITERABLE];
