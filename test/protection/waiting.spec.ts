import { BulkheadFullError, DeadlineExceededError, type RetryableOptions } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { entryPoints, failing, httpError } from '../support/entry-points.js';
import { advance, never, useFakeTime, watch } from '../support/fake-time.js';
import { changesOf, repeat, stateOf, taking } from './observe.js';

useFakeTime();

const throttled = (seconds: number) => httpError(429, { 'retry-after': String(seconds) });

describe.each(entryPoints)('through $entry', ({ start }) => {
  it('bulkhead.maxWait may be Infinity', async () => {
    const { call, metrics } = await start({ bulkhead: { maxConcurrent: 1, maxWait: Infinity } });
    repeat(3, () => watch(call(never)));
    await advance(3_600_000);
    expect(stateOf(metrics).bulkhead).toMatchObject({ running: 1, waiting: 2 });
  });

  it("a call that a pause sends back to wait gives up its bulkhead's slot", async () => {
    const bulkhead = { maxConcurrent: 1, maxWait: 200 };
    const { call } = await start({ bulkhead, pauseOnRetryAfter: true, maxAttempts: 1 });
    watch(call(failing(throttled(1))));
    const calls = repeat(10, () => watch(call(failing())));
    await advance(2000);
    expect(calls.map(({ value }) => value)).toEqual(repeat(10, () => 'ok'));
  });

  it('bulkhead.maxWait refuses those who have waited that long, however many', async () => {
    const { call, metrics } = await start({ bulkhead: { maxConcurrent: 1, maxWait: '250 ms' } });
    const work = taking(100);
    const results = repeat(2000, () => watch(call(work)));
    await advance(1000);
    expect(work.times).toEqual([0, 100, 200]);
    expect(results[3]).toEqual({ error: expect.any(BulkheadFullError), at: 250 });
    expect(results.at(-1)!.at).toBe(250);
    expect(stateOf(metrics).bulkhead).toMatchObject({ running: 0, waiting: 0 });
  });

  it("bulkhead.maxQueue: 'Infinity' refuses nobody", async () => {
    const { call } = await start({ bulkhead: { maxConcurrent: 10, maxQueue: 'Infinity' } });
    const results = repeat(500, () => watch(call(taking(10))));
    await advance(500);
    expect(results.filter(({ value }) => value === 1)).toHaveLength(500);
  });

  describe('pauseOnRetryAfter', () => {
    async function paused(seconds: number, options: RetryableOptions = {}) {
      const started = await start({ pauseOnRetryAfter: 'TRUE', maxAttempts: 1, ...options });
      const changes = changesOf(started.metrics, 'pause');
      watch(started.call(failing(throttled(seconds))));
      await advance(0);
      return { ...started, changes };
    }

    it('holds back first attempts too, and then lets them go gradually', async () => {
      const { call, metrics, changes } = await paused(2);
      const work = failing();
      repeat(100, () => watch(call(work)));
      await advance(1500);
      expect(stateOf(metrics).pause).toEqual({ state: 'paused', remainingMs: 500, waiting: 100 });
      await advance(1500);
      const goneBy = (ms: number) => work.times.filter((time) => time <= ms).length;
      expect([1999, 2000, 2100, 2300, 2700].map(goneBy)).toEqual([0, 1, 2, 8, 100]);
      expect(changes).toEqual(['paused', 'resumed']);
      await expect(call(failing())).resolves.toBe('ok');
    });

    it('holds the rest again if the first to go is throttled too', async () => {
      const { call } = await paused(1);
      const work = failing(throttled(1));
      repeat(3, () => watch(call(work)));
      await advance(5000);
      expect(work.times).toEqual([1000, 2000, 2100]);
    });

    it('lasts no longer than maxRetryAfter', async () => {
      const { call } = await paused(86_400, { maxRetryAfter: '3s' });
      const result = watch(call(failing()));
      await advance(5000);
      expect(result).toEqual({ value: 'ok', at: 3000 });
    });

    it('fails a call at once whose deadline comes first', async () => {
      const { call } = await paused(5, { totalTimeout: '1s' });
      await expect(call(never)).rejects.toBeInstanceOf(DeadlineExceededError);
    });

    it("holds a call that was already in the bulkhead's queue", async () => {
      const bulkhead = { maxConcurrent: 1, maxQueue: 5 };
      const { call } = await start({ pauseOnRetryAfter: true, maxAttempts: 1, bulkhead });
      const work = failing(throttled(1));
      repeat(2, () => watch(call(async () => work())));
      await advance(5000);
      expect(work.times).toEqual([0, 1000]);
    });
  });
});

it('bulkhead.maxWait with no queue fails at start-up', async () => {
  const bulkhead = { maxConcurrent: 1, maxQueue: 0, maxWait: 10 };
  await expect(boot({}, { defaults: { bulkhead } })).rejects.toThrow(
    'Nobody waits with maxQueue: 0',
  );
});
