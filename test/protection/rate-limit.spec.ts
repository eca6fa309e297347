import { jest } from '@jest/globals';
import { DeadlineExceededError, RateLimitedError } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, NAME } from '../support/entry-points.js';
import { advance, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf, taking } from './observe.js';

useFakeTime();

describe.each(entryPoints)('the rate limit, through $entry', ({ start }) => {
  it('holds over every span, and says when to come back', async () => {
    const { call, metrics } = await start({ rateLimit: { limit: 2, per: '1s' } });
    const work = failing();
    await call(work);
    await advance(900);
    await call(work);
    await advance(100);
    await call(work);

    const refused = watch(call(work));
    await advance(0);
    expect(refused.error).toBeInstanceOf(RateLimitedError);
    expect(refused.error).toMatchObject({ status: 503, retryAfterMs: 900 });
    expect(work.times).toEqual([0, 900, 1000]);
    expect(metrics.get(NAME).stopped.rateLimited).toBe(1);
    expect(stateOf(metrics).rateLimit).toEqual({ limit: 2, available: 0, waiting: 0 });
    expect(jest.getTimerCount()).toBe(0);
  });

  it('queues those whose turn is within maxWait, and refuses the rest at once', async () => {
    const { call } = await start({ rateLimit: { limit: 2, per: 100, maxWait: 200 } });
    const work = taking(1);
    const results = repeat(7, () => watch(call(work)));
    await advance(1000);
    expect(work.times).toEqual([0, 0, 100, 100, 200, 200]);
    expect(results.map(({ value }) => value)).toEqual([1, 2, 3, 4, 5, 6, undefined]);
    expect(results[6]).toMatchObject({ at: 0, error: { retryAfterMs: 100 } });
  });

  it('counts retries', async () => {
    const { call } = await start({ backoff: 10, rateLimit: { limit: 1, per: 100, maxWait: 100 } });
    const work = broken();
    watch(call(work));
    await advance(1000);
    expect(work.times).toEqual([0, 100, 200]);
  });

  it("does not begin a wait that would outlast the call's deadline", async () => {
    const { call, metrics } = await start({
      totalTimeout: 150,
      rateLimit: { limit: 1, per: 100, maxWait: 500 },
    });
    const [, second, third] = repeat(3, () => watch(call(() => 'ok')));
    await advance(200);
    expect(second).toEqual({ value: 'ok', at: 100 });
    expect(third).toEqual({ error: expect.any(DeadlineExceededError), at: 0 });
    expect(stateOf(metrics).rateLimit).toMatchObject({ available: 1, waiting: 0 });
  });

  it("is not exceeded by calls that leave a bulkhead's queue together", async () => {
    const { call } = await start({
      rateLimit: { limit: 2, per: 100, maxWait: '1s' },
      bulkhead: { maxConcurrent: 1, maxQueue: 10 },
    });
    const work = taking(1000, 1);
    repeat(6, () => watch(call(work)));
    await advance(2000);
    expect(work.times).toEqual([0, 1000, 1001, 1100, 1101, 1200]);
  });

  it('is not charged for a call that the bulkhead refuses', async () => {
    const { call, metrics } = await start({
      rateLimit: { limit: 3, per: '1m' },
      bulkhead: { maxConcurrent: 1 },
    });
    repeat(5, () => watch(call(taking(10))));
    await advance(10);
    expect(metrics.get(NAME).stopped).toMatchObject({ bulkheadFull: 4, rateLimited: 0 });
    expect(stateOf(metrics).rateLimit!.available).toBe(2);
  });
});

describe('the rate limit', () => {
  it('gives the turn of a cancelled call to the next', async () => {
    const { retry } = await boot(
      {},
      { defaults: { rateLimit: { limit: 1, per: 100, maxWait: 200 } } },
    );
    const controller = new AbortController();
    const work = failing();
    watch(retry.execute(work));
    watch(retry.execute(work, { signal: controller.signal }));
    watch(retry.execute(work));
    controller.abort();
    await advance(1000);
    expect(work.times).toEqual([0, 100]);
  });
});
