import { Injectable } from '@nestjs/common';
import { Retryable, RetryConfigError, type RetryableOptions } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, entryPoints } from '../support/entry-points.js';
import { advance, never, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf } from './observe.js';

useFakeTime();

const ok = () => 'ok';

async function startPair(first: RetryableOptions, second: RetryableOptions) {
  @Injectable()
  class Orders {
    @Retryable({ dependency: 'orders', ...first })
    async read(work: () => unknown) {
      return work();
    }

    @Retryable({ dependency: 'orders', ...second })
    async list(work: () => unknown) {
      return work();
    }
  }
  const booted = await boot({ providers: [Orders] });
  return { ...booted, orders: booted.app.get(Orders) };
}

describe('methods with the same dependency', () => {
  it('share what any of them sets, with execute too', async () => {
    const { orders, retry } = await startPair({}, { bulkhead: { maxConcurrent: 1 } });
    watch(orders.read(never));
    const full = { reason: 'bulkheadFull', dependency: 'orders' };
    await expect(orders.list(ok)).rejects.toMatchObject(full);
    await expect(retry.execute(ok, { dependency: 'orders' })).rejects.toMatchObject(full);
    await expect(retry.execute(ok, { dependency: 'stock' })).resolves.toBe('ok');
  });

  it('may spell the same settings differently', async () => {
    const { metrics } = await startPair(
      { circuitBreaker: 'TRUE', rateLimit: { limit: ' 5 ', per: '1 s' }, bulkhead: 'off' },
      {
        circuitBreaker: { openFor: 5000 },
        rateLimit: { limit: 5, per: 1000, maxWait: 0 },
        bulkhead: false,
      },
    );
    expect(stateOf(metrics, 'orders')).toEqual({
      budget: { state: 'available', available: 200, waiting: 0 },
      breaker: { state: 'closed', attempts: 0, failures: 0 },
      rateLimit: { limit: 5, available: 5, waiting: 0 },
    });
  });

  it.each([
    [{ bulkhead: { maxConcurrent: 1 } }, { bulkhead: { maxConcurrent: 2 } }],
    [{ circuitBreaker: true }, { circuitBreaker: false }],
    [{ budget: false }, { budget: true }],
  ])('fail at start-up on %j against %j, naming both', async (first, second) => {
    await expect(startPair(first, second)).rejects.toThrow(
      /Orders\.list.*Orders\.read.*'orders'.*give each its own dependency/,
    );
  });

  it('are not changed by a call whose settings conflict', async () => {
    const { retry, metrics } = await startPair({ circuitBreaker: true }, {});
    const options = { dependency: 'orders', budget: false, circuitBreaker: false };
    await expect(retry.execute(ok, options)).rejects.toBeInstanceOf(RetryConfigError);
    expect(Object.keys(stateOf(metrics, 'orders'))).toEqual(['budget', 'breaker']);
  });
});

describe.each(entryPoints)('nonsense settings, through $entry', ({ entry, start }) => {
  it.each<[object, RegExp]>([
    [{ circuitBreaker: { failureRate: 50 } }, /failureRate is 50.*up to 1, such as 0.5/],
    [{ circuitBreaker: { failureRate: 0 } }, /failureRate is 0.*above 0/],
    [{ circuitBreaker: { openFor: 0 } }, /openFor is 0.*above zero/],
    [{ circuitBreaker: { probe: 2 } }, /Did you mean 'probes'/],
    [{ circuitBreaker: 'maybe' }, /circuitBreaker is 'maybe'.*true, false or an object/],
    [{ bulkhead: true }, /bulkhead is true.*\{ maxConcurrent: 10 \}/],
    [{ bulkhead: 0 }, /bulkhead is 0.*\{ maxConcurrent: 10 \}/],
    [{ bulkhead: { maxConcurrent: 0 } }, /maxConcurrent is 0.*1 or more/],
    [{ bulkhead: { maxQueue: 5 } }, /maxConcurrent is undefined.*required/],
    [{ rateLimit: { limit: 0, per: '1s' } }, /limit is 0.*1 or more/],
    [{ rateLimit: { limit: 10 } }, /per is undefined.*required/],
    [{ budget: { perSecond: 0 } }, /perSecond is 0.*above zero/],
    [{ budget: null }, /budget is null/],
    [{ hedge: { after: 50 } }, /hedge.*idempotent: true/],
  ])('%j is refused with the fix', async (options, message) => {
    const started = start(options);
    const refused = entry === 'execute' ? started.then(({ call }) => call(ok)) : started;
    await expect(refused).rejects.toThrow(message);
  });
});

describe('a dependency function', () => {
  async function startHosts(options: RetryableOptions) {
    @Injectable()
    class Hosts {
      @Retryable({ maxAttempts: 1, dependency: (host: string) => host, ...options })
      async get(_host: string, work: () => unknown = ok) {
        return work();
      }
    }
    const booted = await boot({ providers: [Hosts] });
    const hosts = booted.app.get(Hosts);
    const flood = async () => {
      for (let n = 0; n < 10_100; n++) await hosts.get(`host${n}`);
    };
    const names = () => Object.keys(booted.metrics.snapshot().dependencies);
    return { ...booted, hosts, flood, names };
  }

  it('keeps state apart for each name, whatever the name is', async () => {
    const { hosts, metrics } = await startHosts({ circuitBreaker: { minimumCalls: 1 } });
    await expect(hosts.get('__proto__', broken())).rejects.toThrow('down');
    await hosts.get('constructor');
    const { dependencies } = JSON.parse(JSON.stringify(metrics.snapshot()));
    expect(Object.entries(dependencies)).toMatchObject([
      ['__proto__', { breaker: { state: 'open' } }],
      ['constructor', { breaker: { state: 'closed' } }],
    ]);
  });

  it('forgets idle names, but no open circuit, held slot, waiter or fixed name', async () => {
    const { hosts, retry, flood, names } = await startHosts({
      maxAttempts: Infinity,
      backoff: 10,
      budget: { burst: 1, perSecond: 0.001 },
      circuitBreaker: { minimumCalls: 3 },
      bulkhead: { maxConcurrent: 3 },
    });
    await retry.execute(ok, { dependency: 'fixed' });
    await hosts.get('idle');
    await hosts.get('forced');
    retry.forceOpen('forced');
    watch(hosts.get('busy', never));
    watch(hosts.get('waiting', broken()));
    const controller = new AbortController();
    repeat(3, () =>
      watch(retry.execute(() => hosts.get('open', broken()), { signal: controller.signal })),
    );
    await advance(0);
    controller.abort();
    await advance(100);

    await flood();
    expect(names()).toHaveLength(10_002);
    expect(
      names()
        .filter((name) => !name.startsWith('host'))
        .sort(),
    ).toEqual(['busy', 'execute', 'fixed', 'forced', 'open', 'waiting']);
  });

  it('keeps a name while its rate limit is in use, and shrinks again afterwards', async () => {
    const { hosts, flood, names } = await startHosts({ rateLimit: { limit: 1, per: '1s' } });
    await flood();
    await expect(hosts.get('host0')).rejects.toMatchObject({ reason: 'rateLimited' });
    await advance(1000);
    await Promise.all(repeat(100, (n) => hosts.get(`later${n}`)));
    expect(names()).toHaveLength(10_000);
  });

  it('is not needed to keep names that execute makes at run time bounded', async () => {
    const { retry, metrics } = await boot();
    await Promise.all(repeat(20_100, (n) => retry.execute(ok, { dependency: `host${n}` })));
    expect(Object.keys(metrics.snapshot().dependencies)).toHaveLength(20_000);
  });
});
