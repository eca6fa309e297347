import { jest } from '@jest/globals';

/** Runs the enclosing suite on fake time. `performance.now()` starts at 0 in each test. */
export function useFakeTime() {
  beforeEach(() => {
    jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] });
  });
  afterEach(() => {
    jest.useRealTimers();
    jest.restoreAllMocks();
  });
}

export const advance = (ms: number) => jest.advanceTimersByTimeAsync(ms);

export const sleep = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));

export const never = () => new Promise<never>(() => {});

export interface Settled {
  value?: any;
  error?: any;
  /** The fake time at which it settled. Absent while it is pending. */
  at?: number;
}

/** Notes how and when a promise settles. */
export function watch(promise: Promise<unknown>): Settled {
  const settled: Settled = {};
  promise.then(
    (value) => Object.assign(settled, { value, at: performance.now() }),
    (error) => Object.assign(settled, { error, at: performance.now() }),
  );
  return settled;
}

/** Runs all timers, and tells how and when the promise settled. */
export async function settle(promise: Promise<unknown>): Promise<Settled> {
  const settled = watch(promise);
  await jest.runAllTimersAsync();
  return settled;
}
