import { RetryContext, type RetryableOptions } from 'nestjs-retryable';
import { broken, entryPoints, httpError, NAME } from '../support/entry-points.js';
import { advance, never, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf, taking } from './observe.js';

useFakeTime();

/** Work whose nth run ends after the nth step's time, by throwing its error if it has one. */
function scripted(...steps: [ms: number, error?: unknown][]) {
  const runs: { at: number; signal: AbortSignal; flag?: string }[] = [];
  const work = async () => {
    const [ms, error] = steps[runs.length];
    const flag = RetryContext.headers()['retry-not-allowed'];
    const run = runs.push({ at: performance.now(), signal: RetryContext.current()!.signal, flag });
    await sleep(ms);
    if (error) throw error;
    return run;
  };
  return Object.assign(work, { runs });
}

describe.each(entryPoints)('hedging, through $entry', ({ start }) => {
  const hedged = (options?: RetryableOptions) =>
    start({ idempotent: true, hedge: { after: 50 }, backoff: 100, ...options });

  it('leaves a quick attempt alone', async () => {
    const { call } = await hedged();
    const work = taking(49);
    watch(call(work));
    await advance(1000);
    expect(work.times).toEqual([0]);
  });

  it('takes the first success, aborts the slow attempt, and counts as a paid, flagged retry', async () => {
    const { call, metrics } = await hedged();
    const work = scripted([500], [10]);
    const result = watch(call(work));
    await advance(55);
    expect(stateOf(metrics).budget!.available).toBe(199);
    await advance(1000);
    expect(result).toEqual({ value: 2, at: 60 });
    expect(work.runs).toMatchObject([
      { at: 0, flag: undefined, signal: { aborted: true } },
      { at: 50, flag: 'true', signal: { aborted: false } },
    ]);
    expect(metrics.get(NAME)).toMatchObject({ calls: 1, attempts: 2, retries: 1, successes: 1 });
  });

  it('stops at maxAttempts, and lets the first attempt win', async () => {
    const { call } = await hedged();
    const work = scripted([300], [500], [500]);
    const result = watch(call(work));
    await advance(1000);
    expect(result).toEqual({ value: 1, at: 300 });
    expect(work.runs.map(({ at, signal }) => [at, signal.aborted])).toEqual([
      [0, false],
      [50, true],
      [100, true],
    ]);
  });

  it('keeps waiting for the slow attempt when its hedge fails', async () => {
    const { call } = await hedged({ maxAttempts: 2 });
    const result = watch(call(scripted([200], [10, new Error('down')])));
    await advance(1000);
    expect(result).toEqual({ value: 1, at: 200 });
  });

  it('throws the last error when all fail', async () => {
    const { call, metrics } = await hedged({ maxAttempts: 2 });
    const last = new Error('last');
    const result = watch(call(scripted([200, last], [10, new Error('early')])));
    await advance(1000);
    expect(result).toEqual({ error: last, at: 200 });
    expect(metrics.get(NAME).stopped.exhausted).toBe(1);
  });

  it('ends at once on an error that is not retryable', async () => {
    const { call } = await hedged();
    const missing = httpError(404);
    const work = scripted([500], [10, missing]);
    const result = watch(call(work));
    await advance(1000);
    expect(result).toEqual({ error: missing, at: 60 });
    expect(work.runs[0].signal.aborted).toBe(true);
  });

  it('backs off as usual after a quick failure', async () => {
    const { call } = await hedged();
    const work = broken();
    watch(call(work));
    await advance(1000);
    expect(work.times).toEqual([0, 100, 200]);
  });

  it.each([
    ['budget', { budget: { burst: 1, perSecond: 0.001 } }],
    ['bulkhead', { bulkhead: { maxConcurrent: 3, maxQueue: 5 } }],
    ['rate limit', { rateLimit: { limit: 3, per: '1m', maxWait: '5m' } }],
  ])('skips a hedge for which the %s has no room, and loses no call', async (_, options) => {
    const { call, metrics } = await hedged(options);
    repeat(2, () => watch(call(taking(200))));
    await advance(1000);
    expect(metrics.get(NAME)).toMatchObject({ attempts: 3, successes: 2 });
    expect(stateOf(metrics).bulkhead?.running ?? 0).toBe(0);
  });

  it('does not hold a lost race against the dependency', async () => {
    const { call, metrics } = await hedged({
      circuitBreaker: { minimumCalls: 1, failureRate: 0.1 },
    });
    watch(call(scripted([100, new Error('aborted')], [10])));
    await advance(1000);
    expect(stateOf(metrics).breaker!.state).toBe('closed');
  });

  it('cannot double the load on a dependency that is slow for everyone', async () => {
    const { call, metrics } = await hedged({ budget: { burst: 2, perSecond: 0.001 } });
    for (let n = 0; n < 100; n++) {
      watch(call(taking(100, 10)));
      await advance(100);
    }
    expect(metrics.get(NAME).successes).toBe(100);
    expect(metrics.get(NAME).retries).toBeLessThanOrEqual(21 + 0.45 * 100);
  });

  it('aborts every attempt at the deadline', async () => {
    const { call } = await hedged({ totalTimeout: 120 });
    const work = scripted([500], [500], [500]);
    const result = watch(call(work));
    await advance(1000);
    expect(result).toMatchObject({ error: { name: 'DeadlineExceededError' }, at: 120 });
    expect(work.runs.map(({ signal }) => signal.aborted)).toEqual([true, true, true]);
  });

  it('sends no hedge while retries are switched off', async () => {
    const { call, retry, metrics } = await hedged();
    retry.disableRetries();
    watch(call(never));
    await advance(1000);
    expect(metrics.get(NAME).attempts).toBe(1);
  });
});
