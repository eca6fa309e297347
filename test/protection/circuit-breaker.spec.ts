import { jest } from '@jest/globals';
import { CircuitOpenError, RetryContext, type RetryableOptions } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, httpError, NAME } from '../support/entry-points.js';
import { advance, never, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { changesOf, repeat, stateOf, taking } from './observe.js';

useFakeTime();

const ok = () => 'ok';

describe.each(entryPoints)('the circuit breaker, through $entry', ({ start }) => {
  async function startWith(options: RetryableOptions) {
    const started = await start({ maxAttempts: 1, ...options });
    const run = async (count: number, work: () => unknown) => {
      const results = repeat(count, () => watch(started.call(work)));
      await advance(0);
      return results;
    };
    return { ...started, run, circuit: () => stateOf(started.metrics).breaker!.state };
  }

  /** Opened at time 0, and due a probe now, at 1,000. */
  async function halfOpen(options: RetryableOptions = {}, probes = 1) {
    const circuitBreaker = { minimumCalls: 1, openFor: '1s', probes };
    const started = await startWith({ circuitBreaker, ...options });
    await started.run(1, broken());
    await advance(1000);
    return started;
  }

  it('opens at half of 20 attempts, refuses for 5 s, and closes on a good probe', async () => {
    const { run, circuit, metrics } = await startWith({ circuitBreaker: true });
    const changes = changesOf(metrics, 'breaker');
    await run(10, ok);
    await run(9, broken());
    expect(circuit()).toBe('closed');
    await run(1, broken());

    await advance(4999);
    const work = failing();
    const [{ error }] = await run(1, work);
    expect(error).toBeInstanceOf(CircuitOpenError);
    expect(error).toMatchObject({ status: 503, dependency: NAME, retryAfterMs: 1 });
    expect(work.times).toEqual([]);
    expect(metrics.get(NAME).stopped.circuitOpen).toBe(1);

    await advance(1);
    await run(1, ok);
    await run(19, broken());
    expect(changes).toEqual(['open', 'halfOpen', 'closed']);
  });

  it('stays closed below the failure rate, and for errors that are not retryable', async () => {
    const { run, circuit } = await startWith({ circuitBreaker: true });
    await run(30, broken(httpError(404)));
    await run(29, broken());
    expect(circuit()).toBe('closed');
  });

  it.each([
    [8900, 'open'],
    [10_000, 'closed'],
  ])('after a gap of %i ms in a 10 s window, is %s', async (gap, expected) => {
    const { run, circuit } = await startWith({ circuitBreaker: true });
    await run(19, broken());
    await advance(gap);
    await run(1, broken());
    expect(circuit()).toBe(expected);
  });

  it.each([2000, 60_000, 3_600_000])('opens when a call times out every %i ms', async (ms) => {
    const { run, metrics } = await startWith({ circuitBreaker: true, attemptTimeout: '2s' });
    const changes = changesOf(metrics, 'breaker');
    for (let count = 0; count < 20; count++) {
      expect(changes).toEqual([]);
      await advance(ms - 2000);
      await run(1, never);
      await advance(2000);
    }
    const opened = { state: 'open', attempts: 20, failures: 20, changedAt: Date.now() };
    expect(stateOf(metrics).breaker).toEqual(opened);
  });

  it('stays closed when a third of slow traffic fails', async () => {
    const { run, circuit } = await startWith({ circuitBreaker: true });
    for (let count = 0; count < 90; count++) {
      await run(1, count % 3 === 0 ? broken() : ok);
      expect(circuit()).toBe('closed');
      await advance(60_000);
    }
  });

  it.each([
    ['thrown', broken(httpError(503)), 'fallback'],
    ['returned', () => new Response(null, { status: 503 }), expect.any(Response)],
  ])('counts a transient failure that is %s and not retried', async (_, work, value) => {
    const circuitBreaker = { minimumCalls: 2 };
    const { run, circuit } = await startWith({
      circuitBreaker,
      retryOn: 429,
      fallback: () => 'fallback',
    });
    expect(await run(2, work)).toMatchObject([{ value }, { value }]);
    expect(circuit()).toBe('open');
  });

  it('runs no fallback for a transient failure that is not retried and follows a write', async () => {
    const { run } = await startWith({ retryOn: 429, fallback: () => 'fallback' });
    const [{ error }] = await run(1, () => (RetryContext.markWrite(), broken(httpError(503))()));
    expect(error.message).toBe('HTTP 503');
  });

  it('counts timeouts that take longer than its window', async () => {
    const { run, circuit } = await startWith({ circuitBreaker: true, attemptTimeout: '30s' });
    await run(20, never);
    await advance(30_000);
    expect(circuit()).toBe('open');
  });

  it('ends the retries of the call that opened it, with the fallback', async () => {
    const fallback = jest.fn((_error: unknown) => 'spare');
    const { run } = await startWith({
      maxAttempts: 5,
      backoff: 10,
      circuitBreaker: { minimumCalls: 2 },
      fallback,
    });
    const work = broken();
    const [result] = await run(1, work);
    await advance(100);
    expect(work.times).toEqual([0, 10]);
    expect(result.value).toBe('spare');
    expect(fallback.mock.calls[0][0]).toBeInstanceOf(CircuitOpenError);
  });

  it('is waited out by an endless call', async () => {
    const { run } = await startWith({
      maxAttempts: Infinity,
      backoff: 10,
      circuitBreaker: { minimumCalls: 1 },
    });
    const [result] = await run(1, failing(new Error('down')));
    await advance(6000);
    expect(result).toEqual({ value: 'ok', at: 5000 });
  });

  it('lets only `probes` attempts through, and closes when all are answered', async () => {
    const { run, circuit } = await halfOpen({}, 2);
    const work = taking(10, 20);
    const results = await run(3, work);
    expect(results[2].error).toBeInstanceOf(CircuitOpenError);
    await advance(10);
    await run(1, work);
    expect(work.times).toHaveLength(2);
    expect(circuit()).toBe('halfOpen');
    await advance(10);
    expect(circuit()).toBe('closed');
  });

  it.each([
    ['a retryable error', broken(), 'open'],
    ['a timeout', never, 'open'],
    ['an error that is not retryable', broken(httpError(404)), 'closed'],
  ])('after a probe that ends in %s, is not left half-open', async (_, work, expected) => {
    const { run, circuit } = await halfOpen({ attemptTimeout: 100 });
    await run(1, work);
    await advance(100);
    expect(circuit()).toBe(expected);
  });

  it('sends another probe when one hangs', async () => {
    const { run, circuit } = await halfOpen();
    await run(1, never);
    await advance(999);
    expect((await run(1, ok))[0].error).toBeInstanceOf(CircuitOpenError);
    await advance(1);
    await run(1, ok);
    expect(circuit()).toBe('closed');
  });

  it('gets back a probe that the rate limit refuses', async () => {
    const { run, circuit } = await halfOpen({ rateLimit: { limit: 1, per: 1100 } });
    expect((await run(1, ok))[0].error.reason).toBe('rateLimited');
    await advance(100);
    await run(1, ok);
    expect(circuit()).toBe('closed');
  });

  it('does not take a straggler from before it opened for a probe', async () => {
    const { run, circuit } = await startWith({ circuitBreaker: { minimumCalls: 1, openFor: 100 } });
    await run(1, () => sleep(200));
    await run(1, broken());
    await advance(150);
    expect(circuit()).toBe('halfOpen');
    await advance(50);
    expect(circuit()).toBe('halfOpen');
  });
});

describe('the circuit breaker', () => {
  const defaults = { maxAttempts: 1, circuitBreaker: { minimumCalls: 1, openFor: 100 } };

  it.each([0, 1, 2])('gets back a probe that is cancelled, after %i that hang', async (hung) => {
    const { retry, metrics } = await boot({}, { defaults });
    watch(retry.execute(broken()));
    await advance(100);
    for (let n = 0; n < hung; n++) {
      watch(retry.execute(never));
      await advance(100);
    }
    const controller = new AbortController();
    watch(retry.execute(never, { signal: controller.signal }));
    controller.abort();
    expect(stateOf(metrics, 'execute').breaker!.state).toBe('halfOpen');
    await expect(retry.execute(ok)).resolves.toBe('ok');
  });

  it("is tripped by a hang that the app's own deadline ends", async () => {
    const { retry, metrics } = await boot({}, { defaults });
    watch(retry.execute(() => retry.execute(never), { name: 'caller', totalTimeout: 10 }));
    await advance(10);
    expect(metrics.get('execute').stopped.deadline).toBe(1);
    expect(stateOf(metrics, 'execute').breaker!.state).toBe('open');
  });
});
