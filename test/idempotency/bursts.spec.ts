import { Injectable } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { RetryContext } from 'nestjs-retryable';
import {
  Idempotent,
  MemoryIdempotencyStore,
  type IdempotencyModuleOptions,
} from 'nestjs-retryable/idempotency';
import { advance, never, sleep, useFakeTime, watch, type Settled } from '../support/fake-time.js';
import { FaultyStore, logged, start } from './apps.js';

@Injectable()
class Billing {
  @Idempotent({ key: (id) => id, fingerprint: () => 0 })
  async charge(_id: string | number, until?: Promise<unknown>) {
    await until;
    return RetryContext.current()!.signal.aborted ? 'aborted' : 'done';
  }
}

/** A server behind a pool of one connection. */
class PooledStore extends FaultyStore {
  puts = 0;
  private turn: Promise<unknown> = Promise.resolve();

  constructor(private readonly eachMs: number) {
    super();
  }

  override async put(...args: Parameters<FaultyStore['put']>) {
    this.puts++;
    await (this.turn = this.turn.then(() => sleep(this.eachMs)));
    return super.put(...args);
  }
}

const billingWith = async (options: Partial<IdempotencyModuleOptions>) =>
  (await start({ providers: [Billing] }, options)).get(Billing);
const burst = (billing: Billing, length: number, until?: Promise<unknown>) =>
  Array.from({ length }, (_, i) => watch(billing.charge(i, until)));
const outcomesOf = (calls: Settled[]) => [
  ...new Set(calls.map(({ value, error }) => value ?? error?.reason)),
];

describe('a burst of calls', () => {
  useFakeTime();

  it.each([
    ['in the backlog', 400, 5],
    ['in the pool', 60, 200],
  ])('is served, however long it waits %s', async (_where, count, eachMs) => {
    const billing = await billingWith({ store: new PooledStore(eachMs), storeTimeout: 500 });
    const calls = burst(billing, count);
    await advance(3 * count * eachMs);
    expect([outcomesOf(calls), logged]).toEqual([['done'], []]);
  });

  it('does not keep a running method from renewing its lease', async () => {
    const billing = await billingWith({ store: new PooledStore(5), lease: '3s' });
    const long = watch(billing.charge('long', sleep(9000)));
    const calls = burst(billing, 800);
    await advance(10_000);
    expect([outcomesOf([long, ...calls]), logged]).toEqual([['done'], []]);
  });

  it('stores the results of methods that all end at once', async () => {
    const billing = await billingWith({ store: new PooledStore(5), storeTimeout: 500 });
    const calls = burst(billing, 500, sleep(3000));
    await advance(6000);
    expect([outcomesOf(calls), logged]).toEqual([['done'], []]);
  });

  it('is refused within storeTimeout of an outage, and its backlog is never sent', async () => {
    const store = new PooledStore(5);
    const calls = burst(await billingWith({ store, storeTimeout: 1000 }), 600);
    await advance(100);
    store.mode = 'frozen';
    await advance(1000);
    expect(outcomesOf(calls.slice(50))).toEqual(['storeUnavailable']);
    store.thaw();
    await advance(5000);
    expect(store.puts).toBeLessThan(200);
  });

  it("does not wait out a client's own timeout, window after window", async () => {
    const store = new MemoryIdempotencyStore();
    store.put = () => sleep(4000).then(() => Promise.reject(new Error('Command timed out')));
    const calls = burst(await billingWith({ store }), 500);
    await advance(5000);
    expect(outcomesOf(calls)).toEqual(['storeUnavailable']);
  });

  it('refuses a call on a dead connection, while those behind it are answered', async () => {
    const store = new PooledStore(50);
    const put = store.put.bind(store);
    store.put = () => ((store.put = put), never());
    const [first, ...others] = burst(await billingWith({ store }), 80);
    await advance(10_000);
    expect([first.at, first.error.reason]).toEqual([5000, 'storeUnavailable']);
    expect(outcomesOf(others)).toEqual(['done']);
  });

  it("reaches the store in each caller's own async context", async () => {
    const tenant = new AsyncLocalStorage<number>();
    const seen = new Set<number | undefined>();
    const store = new PooledStore(1);
    const put = store.put.bind(store);
    store.put = (id, claim, record, ttlMs) => {
      if (claim === record) seen.add(tenant.getStore());
      return put(id, claim, record, ttlMs);
    };
    const billing = await billingWith({ store });
    for (let i = 0; i < 150; i++) watch(tenant.run(i, () => billing.charge(i)));
    await advance(300);
    expect(seen.size).toBe(150);
  });
});

it('does not take a blocked event loop for an outage, nor run on a lease that it used up', async () => {
  const store = new PooledStore(1);
  const billing = await billingWith({ store, storeTimeout: 300, lease: '1s' });
  const call = billing.charge('a');
  await new Promise((resolve) => process.nextTick(resolve));
  await Promise.resolve();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700);
  expect([await call, store.puts]).toEqual(['done', 3]);
});
