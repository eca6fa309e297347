import type { Observable } from 'rxjs';
import type { RetryableOptions } from '../policy/options.js';
import { Site } from './decorated-method.js';
import { RETRYABLE, RetryableMethod } from './retryable-method.js';

type AsyncMethod = (...args: never[]) => PromiseLike<unknown> | Observable<unknown>;

/** The inner Observable would fail after the call had succeeded, where nothing retries it. */
type NoPromiseOfObservable<M extends AsyncMethod> =
  ReturnType<M> extends PromiseLike<infer Value>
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
    descriptor: TypedPropertyDescriptor<M> & NoPromiseOfObservable<M>,
  ): void;
  // Matches no use. With two signatures, the type also fits `applyDecorators`.
  (target: never, key: never, descriptor: never): void;
}

/** Retries a method that returns a Promise or an Observable. Takes options, or a policy's name. */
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
