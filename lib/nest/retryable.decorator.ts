import type { Observable } from 'rxjs';
import type { RetryableOptions } from '../policy/options.js';
import { Site } from './decorated-method.js';
import { RETRYABLE, RetryableMethod } from './retryable-method.js';

type AsyncMethod = (
  ...args: never[]
) => PromiseLike<unknown> | Observable<unknown> | AsyncIterable<unknown>;

/** What the caller really gets in place of `Result`. */
type Wrapped<Result> =
  Result extends PromiseLike<infer Value>
    ? Promise<Value>
    : Result extends Observable<infer Value>
      ? Observable<Value>
      : Result extends AsyncIterable<infer Value>
        ? AsyncGenerator<Value, never, unknown>
        : never;

/** The wrapper has none of the extra members of an SDK's own promise or stream, such as `withResponse`. */
type NoOwnClass<Result> = [Wrapped<Result>] extends [Result]
  ? unknown
  : 'Declare the return type as Promise<T>, Observable<T> or AsyncIterable<T>, and use the other members of this class inside the method';

/** The inner Observable would fail after the call had succeeded, where nothing retries it. */
type NoPromiseOfObservable<Result> =
  Result extends PromiseLike<infer Value>
    ? unknown extends Value
      ? unknown
      : [Extract<Value, Observable<unknown>>] extends [never]
        ? unknown
        : 'Return a Promise or an Observable, not a Promise of an Observable'
    : unknown;

export interface RetryableDecorator {
  <M extends AsyncMethod>(
    target: object,
    key: string | symbol,
    descriptor: TypedPropertyDescriptor<M> &
      NoPromiseOfObservable<ReturnType<M>> &
      NoOwnClass<ReturnType<M>>,
  ): void;
  // Matches no use. With two signatures, the type also fits `applyDecorators`.
  (target: never, key: never, descriptor: never): void;
}

/** Retries a method that returns a Promise, an Observable or an async iterable. Takes options, or a policy's name. */
export function Retryable(options?: RetryableOptions | string): RetryableDecorator {
  return (target: object, key: string | symbol, descriptor: PropertyDescriptor) => {
    const site = new Site('@Retryable', target, key, descriptor);
    const retryable = new RetryableMethod(site, options);
    site.declare(RETRYABLE, retryable);
    site.replaceWith(function (this: unknown, ...args) {
      return retryable.call(this as object | undefined, args);
    });
  };
}
