import { setTimeout as sleep } from 'node:timers/promises';

const MOST_IN_FLIGHT = 500;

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

/**
 * Starts calls at a steady rate, and counts the successes. On a machine that falls far behind, the
 * load slows down, since an overflowing accept queue would lose requests uncounted.
 */
export async function steadily(
  count: number,
  perSecond: number,
  call: () => Promise<unknown>,
): Promise<number> {
  const startedAt = performance.now();
  let successes = 0;
  await atOnce(MOST_IN_FLIGHT, async (first) => {
    for (let index = first; index < count; index += MOST_IN_FLIGHT) {
      await sleep(Math.max(0, startedAt + (index * 1000) / perSecond - performance.now()));
      if (await succeeds(call())) successes++;
    }
  });
  return successes;
}

/** Asks again and again, for half a minute at most. */
export async function until(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  const givesUpAt = performance.now() + 30_000;
  while (!(await holds())) {
    if (performance.now() > givesUpAt) throw new Error(`Gave up waiting until ${what}`);
    await sleep(50);
  }
}
