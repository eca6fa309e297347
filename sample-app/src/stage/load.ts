import { setTimeout as sleep } from 'node:timers/promises';

/** Sends a request as a client that never retries, and gives the status. */
export async function statusOf(url: string, method = 'GET'): Promise<number> {
  const response = await fetch(url, { method });
  await response.arrayBuffer();
  return response.status;
}

export function atOnce<T>(count: number, call: (index: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => call(index)));
}

export function succeeds(call: Promise<unknown>): Promise<boolean> {
  return call.then(
    () => true,
    () => false,
  );
}

/** Starts calls at a steady rate, whether or not the earlier ones have ended. Counts the successes. */
export async function steadily(
  count: number,
  perSecond: number,
  call: () => Promise<unknown>,
): Promise<number> {
  const outcomes = await atOnce(count, async (index) => {
    await sleep((index * 1000) / perSecond);
    return succeeds(call());
  });
  return outcomes.filter(Boolean).length;
}

/** Asks again and again, for half a minute at most. */
export async function until(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  const givesUpAt = performance.now() + 30_000;
  while (!(await holds())) {
    if (performance.now() > givesUpAt) throw new Error(`Gave up waiting until ${what}`);
    await sleep(50);
  }
}
