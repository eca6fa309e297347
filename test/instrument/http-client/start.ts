import type { ExecuteOptions } from 'nestjs-retryable';
import { failureOf } from '../../classify/loopback.js';
import { boot } from '../../support/apps.js';

export async function start() {
  const { retry, metrics } = await boot();
  const call = <T>(work: () => Promise<T>, options: ExecuteOptions = {}) =>
    retry.execute(work, { backoff: 0, ...options });
  /** How often the work ran, in a call that must fail. */
  const attemptsOf = async (work: () => Promise<unknown>, options?: ExecuteOptions) => {
    let attempts = 0;
    await failureOf(call(() => (attempts++, work()), options));
    return attempts;
  };
  return { call, attemptsOf, metrics, retry };
}
