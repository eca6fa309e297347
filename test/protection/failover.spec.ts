import { CircuitOpenError, RetryContext, type RetryableOptions } from 'nestjs-retryable';
import { eventually, startApp } from '../deferred/queue-app.js';
import { callee, inTurn, ok, status } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { entryPoints, httpError } from '../support/entry-points.js';
import { advance, never, settle, useFakeTime, watch } from '../support/fake-time.js';
import { startPglite } from '../support/pglite-server.js';
import { repeat, stateOf } from './observe.js';

const here = () => RetryContext.current()!.dependency!;
const dependency = ['eu', 'us'];

/** Work that throws what `faults` has for its dependency. */
function regions(faults: Record<string, unknown>) {
  const visits: string[] = [];
  const work = () => {
    visits.push(`${here()} ${performance.now()}`);
    if (faults[here()]) throw faults[here()];
    return here();
  };
  return { work, visits };
}

describe.each(entryPoints)('failover, through $entry', ({ start }) => {
  useFakeTime();
  const startWith = (options: RetryableOptions = {}) =>
    start({ dependency, backoff: 10, ...options });

  it('starts with the first, and sends each retry to the next', async () => {
    const { call } = await startWith();
    const { work, visits } = regions({ eu: httpError(503), us: httpError(503) });
    await settle(call(work));
    expect(visits).toEqual(['eu 0', 'us 10', 'eu 20']);
  });

  it('gives a dead primary only probes, and returns to it when it is mended', async () => {
    const { call, metrics } = await startWith({ circuitBreaker: true });
    const faults: Record<string, unknown> = { eu: httpError(503) };
    const { work, visits } = regions(faults);
    const traffic = async (seconds: number) => {
      const results: ReturnType<typeof watch>[] = [];
      for (; results.length < seconds * 20; await advance(50)) results.push(watch(call(work)));
      return results.map(({ value }) => value);
    };
    expect(new Set(await traffic(21))).toEqual(new Set(['us']));
    expect(visits.filter((each) => each.startsWith('eu'))).toHaveLength(20 + 4);
    expect(stateOf(metrics, 'us').breaker!.state).toBe('closed');
    delete faults.eu;
    await traffic(5);
    expect(new Set(await traffic(1))).toEqual(new Set(['eu']));
  });

  it("waits out one's Retry-After only before going back to it", async () => {
    const { call } = await startWith({ maxAttempts: 4 });
    const eu = httpError(429, { 'retry-after': '3600' });
    const { work, visits } = regions({ eu, us: httpError(429, { 'retry-after': '2' }) });
    await settle(call(work));
    expect(visits).toEqual(['eu 0', 'us 10', 'us 2010', 'us 4010']);
  });

  it('passes over one that is full, and is refused only by all', async () => {
    const { call, retry } = await startWith({ rateLimit: { limit: 1, per: '1s' } });
    expect([await call(here), await call(here)]).toEqual(['eu', 'us']);
    await advance(1000);
    for (const name of dependency) retry.forceOpen(name);
    await expect(call(here)).rejects.toBeInstanceOf(CircuitOpenError);
  });

  it('takes a list from a function, and sends a hedge to the next', async () => {
    const hedged = { dependency: () => dependency, idempotent: true, hedge: { after: 50 } };
    const { call } = await startWith(hedged);
    const result = await settle(call(() => (here() === 'eu' ? new Promise(() => {}) : here())));
    expect(result).toEqual({ value: 'us', at: 50 });
  });
});

describe('a write', () => {
  async function servers(...euAnswers: Parameters<typeof inTurn>) {
    const hosts = { eu: await callee(inTurn(...euAnswers)), us: await callee() };
    const post = (keyed: boolean) => async () => {
      const headers = keyed
        ? { 'idempotency-key': RetryContext.current()!.idempotencyKey }
        : undefined;
      const response = await fetch(hosts[here()].url, { method: 'POST', headers });
      if (!response.ok) throw httpError(response.status);
    };
    return { post, received: () => [hosts.eu.received.length, hosts.us.received.length] };
  }

  it.each([
    ['that may have run is not repeated', 500, false, undefined, [1, 0]],
    ['with a key stays with the one that saw it', 500, true, undefined, [2, 0]],
    ['with a key stays there in an idempotent method too', 500, true, true, [2, 0]],
    ['that is harmless to repeat fails over', 500, false, true, [1, 1]],
    ['that was turned away fails over', 429, true, undefined, [1, 1]],
  ])('%s', async (_, code, keyed, idempotent, expected) => {
    const [{ retry }, { post, received }] = [await boot(), await servers(status(code), ok)];
    await retry.execute(post(keyed), { dependency, backoff: 0, idempotent }).catch(() => {});
    expect(received()).toEqual(expected);
  });

  it('with a key does not leave one whose circuit has opened', async () => {
    const [{ retry }, { post, received }] = [await boot(), await servers(status(500))];
    const options = { dependency, backoff: 0, circuitBreaker: { minimumCalls: 1 } };
    await expect(retry.execute(post(true), options)).rejects.toBeDefined();
    expect(received()).toEqual([1, 0]);
  });

  it("is kept to these rules between a job's runs", async () => {
    const server = { ...(await startPglite()), options: { pollInterval: 25 } };
    const [stays, leaves] = [
      await servers(status(500), status(429), ok),
      await servers(status(429)),
    ];
    const work = (code: number) => (code === 500 ? stays : leaves).post(true)();
    const { orders, close } = await startApp(server, {
      work,
      deferred: { dependency, backoff: 1 },
    });
    try {
      await Promise.all([orders.notify(500), orders.notify(429)]);
      await eventually(() =>
        expect([stays.received(), leaves.received()]).toEqual([
          [3, 0],
          [1, 1],
        ]),
      );
    } finally {
      await close();
      await server.stop();
    }
  }, 120_000);
});

it.each([
  [[], "a list of names such as ['eu', 'us']"],
  [['eu', 'eu'], 'Name each dependency once'],
  [['eu', ''], 'non-empty string'],
])('dependency: %j fails at start-up', async (names, fix) => {
  await expect(boot({}, { defaults: { dependency: names } })).rejects.toThrow(fix);
});

describe('a key never reaches a second dependency', () => {
  async function keyedPosts() {
    const hosts = { eu: await callee(status(500)), us: await callee() };
    const post = async (key = RetryContext.current()!.idempotencyKey) => {
      const headers = { 'idempotency-key': key };
      const response = await fetch(hosts[here()].url, { method: 'POST', headers });
      if (!response.ok) throw httpError(response.status);
    };
    return { post, received: () => [hosts.eu.received.length, hosts.us.received.length] };
  }

  it.each<RetryableOptions>([
    {},
    { maxAttempts: Infinity },
    { retryAt: 'everyLevel' },
    { idempotent: true },
  ])('through the retry of an outer call that owns it, with %j', async (outer) => {
    const [{ retry }, { post, received }] = [await boot(), await keyedPosts()];
    const inner = { dependency, maxAttempts: 1, circuitBreaker: { minimumCalls: 1 } };
    const call = retry.execute(
      ({ idempotencyKey }) => retry.execute(() => post(idempotencyKey), inner),
      { backoff: 0, ...outer },
    );
    await expect(call).rejects.toBeDefined();
    expect(received()).toEqual([1, 0]);
  });

  it('through a hedge that began before the write', async () => {
    const [{ retry, metrics }, { post, received }] = [await boot(), await keyedPosts()];
    let release!: () => void;
    const bothBegan = new Promise<void>((resolve) => (release = resolve));
    const work = async () => {
      if (here() === 'us') setImmediate(release);
      await bothBegan;
      await post();
    };
    const options = { dependency, idempotent: true, hedge: { after: 5 }, maxAttempts: 2 };
    await expect(retry.execute(work, { ...options, circuitBreaker: true })).rejects.toBeDefined();
    expect(received()).toEqual([1, 0]);
    expect(stateOf(metrics, 'us').breaker!.failures).toBe(0);
  });

  it.each([
    [['eu', 'us'], ['us']],
    [['eu'], ['us', 'ap']],
    [['eu', 'us'], 'us'],
  ])('through a function that gives %j and then %j', async (first, later) => {
    const [{ retry }, { post, received }] = [await boot(), await keyedPosts()];
    const options = { dependency: () => (received()[0] ? later : first), backoff: 0 };
    await expect(retry.execute(() => post(), options)).rejects.toBeDefined();
    expect(received()).toEqual([3, 0]);
  });
});

describe('a call that another dependency can serve', () => {
  useFakeTime();
  const after = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
  const slowly = (ms: number, faults: Record<string, unknown>) => async () => {
    await after(ms);
    return regions(faults).work();
  };

  it('leaves the queue of one whose circuit opens', async () => {
    const { retry } = await boot();
    const bulkhead = { maxConcurrent: 4, maxQueue: 100 };
    const options = { dependency, backoff: 10, bulkhead, circuitBreaker: { minimumCalls: 4 } };
    const work = slowly(10, { eu: httpError(503) });
    const calls = repeat(50, () => watch(retry.execute(work, options)));
    await advance(2000);
    expect(new Set(calls.map(({ value }) => value))).toEqual(new Set(['us']));
  });

  it('waits in each queue once, and is then refused', async () => {
    const { retry } = await boot();
    const options = { dependency, bulkhead: { maxConcurrent: 1, maxWait: 100 } };
    repeat(2, () => watch(retry.execute(never, options)));
    const refused = await settle(retry.execute(here, options));
    expect(refused).toMatchObject({ error: { dependency: 'us' }, at: 200 });
  });

  it('does not wait for the budget of a dead one', async () => {
    const { retry } = await boot();
    const work = slowly(1, { eu: httpError(503), us: httpError(503) });
    const options = { dependency: ['eu', 'us', 'ap'] };
    const calls = repeat(1000, () => watch(retry.execute(work, options)));
    await advance(30_000);
    expect(new Set(calls.map(({ value }) => value))).toEqual(new Set(['ap']));
  });

  it('takes a short queue before a long pause', async () => {
    const { retry } = await boot();
    const bulkhead = { maxConcurrent: 2, maxQueue: 100 };
    const options = { dependency, bulkhead, pauseOnRetryAfter: true, totalTimeout: '2s' };
    const work = slowly(5, { eu: httpError(429, { 'retry-after': '20' }) });
    await settle(retry.execute(work, options));
    const calls = repeat(20, () => watch(retry.execute(work, options)));
    await advance(100);
    expect(new Set(calls.map(({ value }) => value))).toEqual(new Set(['us']));
  });
});
