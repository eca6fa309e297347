import type { WatchedWrite } from '../context/writes/watched-write.js';
import { ignoreErrors } from './patch.js';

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
  const succeed = (value: unknown): unknown => {
    ignoreErrors(() => (noEffect.value?.(value) ? write.hadNoEffect() : write.done()));
    return value;
  };
  const fail = (error: unknown): never => {
    ignoreErrors(() => (noEffect.error(error) ? write.hadNoEffect(error) : write.failed(error)));
    throw error;
  };
  try {
    return Promise.resolve(send()).then(succeed, fail);
  } catch (error) {
    return fail(error);
  }
}
