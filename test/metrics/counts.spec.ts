import { boot } from '../support/apps.js';
import { broken } from '../support/entry-points.js';
import { advance, settle, sleep, useFakeTime } from '../support/fake-time.js';

useFakeTime();

describe('RetryMetricsService', () => {
  it('gives a snapshot that is plain JSON and does not change afterwards', async () => {
    const { retry, metrics } = await boot();
    const fail = () => settle(retry.execute(broken(), { name: '__proto__', backoff: 20 }));
    await fail();
    const snapshot = metrics.snapshot();
    await fail();
    expect(JSON.parse(JSON.stringify(snapshot))).toEqual(snapshot);
    expect(Object.entries(snapshot.methods)).toMatchObject([
      ['__proto__', { calls: 1, attempts: 3, stopped: { exhausted: 1 } }],
    ]);
  });

  it('keeps calls in flight over a reset', async () => {
    const { retry, metrics } = await boot();
    await retry.execute(() => {});
    void retry.execute(() => sleep(100));
    metrics.reset();
    expect(metrics.get('execute')).toMatchObject({ calls: 1, successes: 0, inFlight: 1 });
    await advance(100);
    expect(metrics.get('execute')).toMatchObject({ calls: 1, successes: 1, inFlight: 0 });
  });

  it('sorts durations into buckets', async () => {
    const { retry, metrics } = await boot();
    for (const ms of [3, 30, 70_000]) await settle(retry.execute(() => sleep(ms)));
    const { buckets, ...totals } = metrics.get('execute').duration;
    expect(totals).toEqual({ count: 3, sumMs: 70_033, maxMs: 70_000 });
    expect(
      buckets.filter(({ upToMs }) => [1, 5, 50, 60_000].includes(upToMs)).map(({ count }) => count),
    ).toEqual([0, 1, 2, 2]);
  });

  it('times every call again once a method that answered at once turns slow', async () => {
    const { retry, metrics } = await boot();
    for (let n = 0; n < 2005; n++) await retry.execute(() => {});
    for (let n = 0; n < 40; n++) await settle(retry.execute(() => sleep(10)));
    expect(metrics.get('execute').duration).toMatchObject({ count: 2045, maxMs: 10 });
  });

  it("times a cached method's rare misses exactly", async () => {
    const { retry, metrics } = await boot();
    for (let n = 1; n <= 6000; n++) {
      if (n % 1500 === 0) await settle(retry.execute(() => sleep(10)));
      else await retry.execute(() => {});
    }
    expect(metrics.get('execute').duration).toMatchObject({ count: 6000, sumMs: 40, maxMs: 10 });
  });

  it('bounds the names that execute can add', async () => {
    const { retry, metrics } = await boot();
    for (let n = 0; n < 1500; n++) await retry.execute(() => {}, { name: `user ${n}` });
    expect(Object.keys(metrics.snapshot().methods)).toHaveLength(1001);
    expect(metrics.get('(other)').calls).toBe(500);
  });
});
