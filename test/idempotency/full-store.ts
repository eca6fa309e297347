// Fills a memory store in the way that its argument names, and prints what that holds as a share of its limit.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { NestFactory } from '@nestjs/core';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from '../../lib/idempotency/index.js';

const LIMIT = 16 * 1024 * 1024;
const store = new MemoryIdempotencyStore({ maxBytes: LIMIT });
const resultOf = (n: number) => `€${String(n).padEnd(20_000, '.')}`;

class Prices {
  @Idempotent({ key: (n) => n })
  async list(n: number) {
    return resultOf(n);
  }
}

const imports = [IdempotencyModule.forRoot({ store, scope: 'shared' })];
const root = { module: class App {}, imports, providers: [Prices] };
const prices = (await NestFactory.createApplicationContext(root, { logger: false })).get(Prices);
const put = (id: string, record: string) => store.put(id, '', record, 60_000);

const add = {
  async results(n: number) {
    assert.deepEqual([await prices.list(n), await prices.list(n)], [resultOf(n), resultOf(n)]);
  },
  'tiny records': (n: number) => put(String(n).padEnd(43), 'r'),
  'long ids': (n: number) => put(`€${'.'.repeat(5000)}${n}`.toUpperCase(), 'r'),
  slices: (n: number) => put(`${n}`, Buffer.alloc(20_000, `${n}`).toString().slice(0, 5000)),
}[process.argv[2]]!;

async function bytesInUse() {
  // What is held weakly is kept until the event loop turns.
  await new Promise(setImmediate);
  // Buffers are freed only by the time of a second collection.
  gc!();
  gc!();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

await assert.rejects(async () => {
  for (let n = 0; n < 200_000; n++) await add(n);
}, /is full|is unavailable/);
const full = await bytesInUse();
// The difference is then the records alone, without the code that was compiled on the way.
performance.now = () => Infinity;
await store.clearExpired();
console.log((full - (await bytesInUse())) / LIMIT);
