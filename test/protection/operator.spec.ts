import { CircuitOpenError } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, NAME } from '../support/entry-points.js';
import { advance, never, useFakeTime, watch } from '../support/fake-time.js';
import { changesOf, repeat, stateOf } from './observe.js';

useFakeTime();

const ok = () => 'ok';

describe.each(entryPoints)("an operator's controls, through $entry", ({ start }) => {
  it.each([true, false])('hold a circuit open until released (breaker: %s)', async (on) => {
    const { call, retry, metrics } = await start({ dependency: 'orders', circuitBreaker: on });
    await call(ok);
    const changes = changesOf(metrics, 'breaker');
    retry.forceOpen('orders');
    retry.forceOpen('orders');
    await advance(3_600_000);
    await expect(call(ok)).rejects.toBeInstanceOf(CircuitOpenError);
    expect(stateOf(metrics, 'orders').breaker).toMatchObject({ state: 'forcedOpen' });

    retry.release('orders');
    await expect(call(ok)).resolves.toBe('ok');
    expect(changes).toEqual(['forcedOpen', 'closed']);
  });

  it('refuse queued calls, and those that back off, once the circuit is forced open', async () => {
    const { call, retry, metrics } = await start({
      backoff: 100,
      bulkhead: { maxConcurrent: 1, maxQueue: 5 },
    });
    watch(call(broken()));
    await advance(0);
    repeat(3, () => watch(call(never)));
    retry.forceOpen(NAME);
    await advance(0);
    expect(metrics.get(NAME).stopped.circuitOpen).toBe(2);
    await advance(100);
    expect(metrics.get(NAME)).toMatchObject({ attempts: 2, stopped: { circuitOpen: 3 } });
  });

  it('switch retries off, ending waits at once, and on again', async () => {
    const budget = { burst: 1, perSecond: 0.1 };
    const { call, retry, metrics } = await start({ maxAttempts: Infinity, backoff: 100, budget });
    const work = broken();
    const waitingForBudget = watch(call(work));
    await advance(250);
    const backingOff = watch(call(work));
    await advance(50);

    retry.disableRetries();
    const later = watch(call(work));
    await advance(0);
    expect([waitingForBudget, backingOff, later]).toEqual(
      repeat(3, () => ({ error: work.error, at: 300 })),
    );
    expect(stateOf(metrics).budget!.waiting).toBe(0);

    retry.enableRetries();
    const retried = watch(call(failing(work.error)));
    await advance(20_000);
    expect(retried.value).toBe('ok');
  });

  it('leave queued first attempts alone when retries are switched off', async () => {
    const { call, retry, metrics } = await start({
      rateLimit: { limit: 1, per: 100, maxWait: 100 },
    });
    repeat(2, () => watch(call(ok)));
    retry.disableRetries();
    await advance(100);
    expect(metrics.get(NAME).successes).toBe(2);
  });
});

describe("an operator's controls", () => {
  it('name a dependency that does not exist, and the nearest that does', async () => {
    const { retry } = await boot();
    expect(() => retry.release('orders')).toThrow(
      /RetryService.release.*'orders'.*no such dependency/,
    );
    await retry.execute(ok, { dependency: 'orders' });
    expect(() => retry.forceOpen('ordres')).toThrow("Did you mean 'orders'?");
  });

  it('do not close a breaker that opened by itself', async () => {
    const { retry, metrics } = await boot(
      {},
      { defaults: { circuitBreaker: { minimumCalls: 1 } } },
    );
    watch(retry.execute(broken()));
    await advance(0);
    retry.release('execute');
    expect(stateOf(metrics, 'execute').breaker!.state).toBe('open');
  });

  it.each(['open', 'halfOpen'])('can be used from a listener that hears %s', async (heard) => {
    const defaults = { maxAttempts: 1, circuitBreaker: { minimumCalls: 1 } };
    const { retry, metrics } = await boot({}, { defaults });
    metrics.events$.subscribe((event) => {
      if (event.type === 'breaker' && event.state === heard) retry.forceOpen(event.dependency);
    });
    watch(retry.execute(broken()));
    await advance(5000);
    await expect(retry.execute(ok)).rejects.toBeInstanceOf(CircuitOpenError);
  });
});
