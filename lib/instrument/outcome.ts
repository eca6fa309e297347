import type { WatchedWrite } from '../context/writes/watched-write.js';
import { inThisScope } from './driver.js';
import { ignoreErrors, type AnyMethod } from './patch.js';

// For a method that takes a callback as its last argument, or else returns a promise.

/** Calls the method, and gives `note` its error, or undefined, before the caller hears of it. */
export function followOutcome<Self>(
  method: AnyMethod<Self>,
  self: Self,
  args: unknown[],
  note: (error: unknown, value?: unknown) => unknown,
): unknown {
  const tell = (error: unknown, value?: unknown): unknown => ignoreErrors(() => note(error, value));
  const fail = (error: unknown): never => {
    tell(error || new Error('Failed with no error'));
    throw error;
  };
  const callback = callbackIn(args);
  try {
    if (!callback) {
      const result = Promise.resolve(method.apply(self, args));
      return result.then((value) => (tell(undefined, value), value), fail);
    }
    const noting: AnyMethod = (...outcome) => (tell(outcome[0] ?? undefined), callback(...outcome));
    return method.apply(self, args.with(-1, inThisScope(noting)));
  } catch (error) {
    return fail(error);
  }
}

/** Which outcomes of a write prove that it had no effect. */
export interface NoEffect {
  error(error: unknown): boolean;
  value?(value: unknown): boolean;
}

/** Runs `send`, and closes `write` with its outcome before the caller hears of that. */
export function sendPromised(
  write: WatchedWrite | { reason: unknown },
  send: () => unknown,
  noEffect: NoEffect,
): Promise<unknown> {
  if ('reason' in write) return Promise.reject(write.reason);
  return followOutcome(send, undefined, [], (error, value) => {
    if (error ? noEffect.error(error) : noEffect.value?.(value)) write.hadNoEffect(error);
    else if (error) write.failed(error);
    else write.done();
  }) as Promise<unknown>;
}

/** Fails in place of the method. */
export function failUnsent(args: unknown[], reason: unknown): Promise<never> | void {
  const callback = callbackIn(args);
  return callback ? process.nextTick(callback, reason) : Promise.reject(reason);
}

function callbackIn(args: unknown[]): AnyMethod | undefined {
  const last = args.at(-1);
  if (typeof last !== 'function') return undefined;
  // Where mongodb 5 takes a callback, later releases take the class of the reply.
  const isClass = Object.getOwnPropertyDescriptor(last, 'prototype')?.writable === false;
  return isClass ? undefined : (last as AnyMethod);
}
