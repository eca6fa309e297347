import { jest } from '@jest/globals';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Idempotent, MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { start } from './apps.js';

const MB = 1024 * 1024;
const LIMIT = 16 * MB;

setFlagsFromString('--expose-gc');
// Or the code of a worker's earlier specs may be freed between two readings.
setFlagsFromString('--no-flush-bytecode');
const gc: () => void = runInNewContext('gc');

function bytesInUse() {
  // Buffers are freed only by the time of a second collection.
  gc();
  gc();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

/** What the store holds once `add` has filled it, as a share of its limit. */
async function shareWhenFull(store: MemoryIdempotencyStore, add: (n: number) => Promise<unknown>) {
  const fill = async () => {
    for (let n = 0; n < 200_000; n++) await add(n);
  };
  await expect(fill()).rejects.toThrow(/is full|is unavailable/);
  // What they hold weakly is kept until the event loop turns.
  await new Promise(setImmediate);
  const full = bytesInUse();
  // The difference is then the records alone, without the code that was compiled on the way.
  const clock = jest.spyOn(performance, 'now').mockReturnValue(Infinity);
  await store.clearExpired();
  clock.mockRestore();
  return (full - bytesInUse()) / LIMIT;
}

it('stays within maxBytes with results that hold a €, and replays them', async () => {
  const resultOf = (n: number) => `€${String(n).padEnd(20_000, '.')}`;
  class Prices {
    @Idempotent({ key: (n) => n })
    async list(n: number) {
      return resultOf(n);
    }
  }
  const store = new MemoryIdempotencyStore({ maxBytes: LIMIT });
  const prices = (await start({ providers: [Prices] }, { store })).get(Prices);
  expect([await prices.list(0), await prices.list(0)]).toEqual([resultOf(0), resultOf(0)]);
  expect(await shareWhenFull(store, (n) => prices.list(n))).toBeCloseTo(1, 1);
});

it.each<[string, (n: number) => [id: string, record: string]]>([
  ['tiny records', (n) => [String(n).padEnd(43), 'r']],
  ['long ids', (n) => [`€${'.'.repeat(5000)}${n}`.toUpperCase(), 'r']],
  ['slices', (n) => [`${n}`, Buffer.alloc(20_000, `${n}`).toString().slice(0, 5000)]],
])('stays within maxBytes with %s', async (_name, entryOf) => {
  const store = new MemoryIdempotencyStore({ maxBytes: LIMIT });
  const add = (n: number) => {
    const [id, record] = entryOf(n);
    return store.put(id, '', record, 60_000);
  };
  const share = await shareWhenFull(store, add);
  expect(share).toBeGreaterThan(0.5);
  expect(share).toBeLessThan(1.02);
});
