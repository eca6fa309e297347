import { Injectable } from '@nestjs/common';
import {
  BulkheadFullError,
  CircuitOpenError,
  RateLimitedError,
  Retryable,
  RetryConfigError,
  type RetryOptions,
} from 'nestjs-retryable';
import { repeat, stateOf, taking } from '../protection/observe.js';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, NAME } from '../support/entry-points.js';
import { advance, never, settle, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

describe.each(entryPoints)('updatePolicy, through $entry', ({ start }) => {
  const startWith = (orders: RetryOptions) =>
    start({ policy: 'orders' }, { policies: { orders: { backoff: 10, ...orders } } });

  it('changes what it names, for the calls that begin afterwards', async () => {
    const { call, retry } = await startWith({ maxAttempts: 2 });
    const [before, after] = [broken(), broken()];
    watch(call(before));
    retry.updatePolicy('orders', { maxAttempts: '4' });
    await settle(call(after));
    expect([before.times, after.times]).toEqual([
      [0, 10],
      [0, 10, 20, 30],
    ]);
  });

  it('keeps an open circuit open', async () => {
    const { call, retry } = await startWith({ circuitBreaker: { minimumCalls: 1 } });
    await settle(call(broken()));
    retry.updatePolicy('orders', { circuitBreaker: { minimumCalls: 50, openFor: '1m' } });
    await expect(call(failing())).rejects.toBeInstanceOf(CircuitOpenError);
    await advance(30_000);
    await expect(call(failing())).rejects.toBeInstanceOf(CircuitOpenError);
    retry.updatePolicy('orders', { circuitBreaker: false });
    await expect(call(failing())).resolves.toBe('ok');
  });

  it('keeps what a rate limit has spent', async () => {
    const { call, retry } = await startWith({ rateLimit: { limit: 3, per: '1s' } });
    const started = async () =>
      (await Promise.allSettled(repeat(10, () => call(failing())))).filter(
        ({ status }) => status === 'fulfilled',
      ).length;
    expect(await started()).toBe(3);
    retry.updatePolicy('orders', { rateLimit: { limit: 5, per: '1s' } });
    expect(await started()).toBe(2);
    retry.updatePolicy('orders', { rateLimit: { limit: 1, per: '2s' } });
    await advance(1000);
    await expect(call(failing())).rejects.toBeInstanceOf(RateLimitedError);
    await advance(1000);
    expect(await started()).toBe(1);
  });

  it("keeps a bulkhead's slots and queue", async () => {
    const { call, retry, metrics } = await startWith({
      bulkhead: { maxConcurrent: 1, maxQueue: 3 },
    });
    repeat(4, () => watch(call(never)));
    retry.updatePolicy('orders', { bulkhead: { maxConcurrent: 3 } });
    await expect(call(never)).rejects.toBeInstanceOf(BulkheadFullError);
    expect(stateOf(metrics).bulkhead).toEqual({ maxConcurrent: 3, running: 3, waiting: 1 });
  });

  it.each<[string, any, string]>([
    ['order', {}, "Did you mean 'orders'?"],
    ['orders', { maxAttempts: 5, backoff: 'soon' }, 'backoff'],
    ['orders', { maxAttemps: 5 }, "Did you mean 'maxAttempts'?"],
    ['orders', { maxAttempts: 5, hedge: { after: 5 } }, 'idempotent: true'],
    ['orders', undefined, 'Use an object'],
  ])('refuses %s with %j, and changes nothing', async (name, options, fix) => {
    const { call, retry } = await startWith({ maxAttempts: 2 });
    expect(() => retry.updatePolicy(name, options)).toThrow(fix);
    const work = broken();
    await settle(call(work));
    expect(work.times).toHaveLength(2);
  });
});

describe('updatePolicy', () => {
  const rateLimit = { limit: 1, per: '1s' };

  it('refuses to contradict another user of the dependency, and shows in describe()', async () => {
    @Injectable()
    class Orders {
      @Retryable('orders') async list() {}
      @Retryable({ dependency: 'api', rateLimit }) async read() {}
    }
    const policies = { orders: { dependency: 'api', rateLimit } };
    const { retry } = await boot({ providers: [Orders] }, { policies });
    const attempts = () =>
      retry.describe().find(({ method }) => method === 'Orders.list')!.options.maxAttempts.value;
    const conflicting = { maxAttempts: 9, rateLimit: { limit: 2, per: '1s' } };
    expect(() => retry.updatePolicy('orders', conflicting)).toThrow('for the same dependency');
    expect(attempts()).toBe(3);
    retry.updatePolicy('orders', { maxAttempts: 9 });
    expect(attempts()).toBe(9);
  });

  it.each([
    ['a name', 'api'],
    ['a function', () => 'api'],
  ])(
    'overrides a protection of the defaults, where the dependency is %s',
    async (_, dependency) => {
      @Injectable()
      class Orders {
        @Retryable('orders') async list() {}
        @Retryable('orders') async read() {}
      }
      const { app, retry, metrics } = await boot(
        { providers: [Orders] },
        { defaults: { rateLimit: { limit: 5, per: '1s' } }, policies: { orders: { dependency } } },
      );
      const useBoth = () => Promise.all([app.get(Orders).list(), app.get(Orders).read()]);
      await useBoth();
      retry.updatePolicy('orders', { rateLimit: { limit: 50, per: '1s' } });
      await useBoth();
      expect(stateOf(metrics, 'api').rateLimit).toMatchObject({ limit: 50, available: 46 });
    },
  );

  it('refuses to contradict a user of a name that its function has given', async () => {
    const policies = {
      a: { dependency: () => 'api', rateLimit },
      b: { dependency: 'api', rateLimit },
    };
    const { retry } = await boot({}, { policies });
    await retry.execute(failing(), 'a');
    const more = { rateLimit: { limit: 2, per: '1s' } };
    expect(() => retry.updatePolicy('a', more)).toThrow('for the same dependency');
  });

  it('changes nothing if its own users would contradict each other', async () => {
    @Injectable()
    class Orders {
      @Retryable({ policy: 'orders', bulkhead: { maxConcurrent: 1 } }) async list() {}
      @Retryable({ policy: 'orders', bulkhead: { maxConcurrent: 2 } }) async read() {}
    }
    const { retry } = await boot({ providers: [Orders] }, { policies: { orders: {} } });
    const before = retry.describe();
    const joined = { dependency: 'api', maxAttempts: 9 };
    expect(() => retry.updatePolicy('orders', joined)).toThrow('for the same dependency');
    expect(retry.describe()).toEqual(before);
  });

  it('is not undone by the retry of an older call with a dependency function', async () => {
    const orders = { dependency: () => 'api', backoff: 10, bulkhead: { maxConcurrent: 1 } };
    const { retry, metrics } = await boot({}, { policies: { orders } });
    watch(retry.execute(broken(), 'orders'));
    await advance(0);
    retry.updatePolicy('orders', { bulkhead: { maxConcurrent: 7 } });
    await retry.execute(failing(), 'orders');
    await advance(100);
    expect(stateOf(metrics, 'api').bulkhead!.maxConcurrent).toBe(7);
  });
});

it("execute's new limit for a dependency holds", async () => {
  const { retry, metrics } = await boot();
  const limited = (limit: number) =>
    retry.execute(failing(), { dependency: 'tenant:7', rateLimit: { limit, per: '1s' } });
  await limited(10);
  await Promise.all(repeat(50, () => limited(100)));
  expect(stateOf(metrics, 'tenant:7').rateLimit).toMatchObject({ limit: 100, available: 49 });
});

it("execute's new limit holds while its other names still give the old one", async () => {
  const { retry, metrics } = await boot();
  const limits: number[] = [];
  for (const step of ['get 10', 'put 10', 'get 100', 'put 10', 'put 100', 'put 20', 'get 100']) {
    const [name, limit] = step.split(' ');
    await retry.execute(failing(), { name, dependency: 'api', rateLimit: { limit, per: '1s' } });
    limits.push(stateOf(metrics, 'api').rateLimit!.limit);
  }
  expect(limits).toEqual([10, 10, 100, 100, 100, 20, 20]);
});

it('a limit that is switched off and on again gives no fresh allowance', async () => {
  const { retry } = await boot();
  const call = (rateLimit) => retry.execute(failing(), { dependency: 'api', rateLimit });
  await call({ limit: 1, per: '1m' });
  await call(false);
  await expect(call({ limit: 1, per: '1m' })).rejects.toBeInstanceOf(RateLimitedError);
});

it('a method with a policy function is judged, and described, by the policies that it names', async () => {
  @Injectable()
  class Search {
    @Retryable({ policy: () => 'pro', bulkhead: 'adaptive', dependency: 'search' }) async find() {}
  }
  const pro = { attemptTimeout: '1s', maxAttempts: 9, circuitBreaker: { openFor: '1m' } };
  const options = { defaults: { circuitBreaker: true }, policies: { pro } };
  const { app, retry } = await boot({ providers: [Search] }, options);
  await app.get(Search).find();
  expect(retry.describe().map((each) => [each.method, each.options.maxAttempts.value])).toEqual([
    ['Search.find', 3],
    ['Search.find (pro)', 9],
  ]);
});

describe.each(entryPoints)('policy as a function, through $entry', ({ start, entry }) => {
  const policies = {
    free: { maxAttempts: 1, bulkhead: { maxConcurrent: 1 } },
    pro: { maxAttempts: 4, backoff: 0, bulkhead: { maxConcurrent: 5 } },
  };

  it('is chosen for each call, and each policy has its own limits', async () => {
    let plan = 'free';
    const { call, metrics } = await start(
      { policy: () => plan, ...(entry === 'execute' && { dependency: () => plan }) },
      { policies },
    );
    const [free, pro] = [broken(), broken()];
    await settle(call(free));
    watch(call(taking(100)));
    await expect(call(never)).rejects.toBeInstanceOf(BulkheadFullError);
    plan = 'pro';
    await settle(call(pro));
    expect([free.times.length, pro.times.length, metrics.get(NAME).calls]).toEqual([1, 4, 4]);
  });

  it.each<[string, () => any, unknown]>([
    ['throws', broken(new RangeError()), RangeError],
    ['names no policy', () => 'gold', RetryConfigError],
    ['gives nothing', () => undefined, RetryConfigError],
    ['is async', async () => 'pro', Error],
  ])('rejects only the call for which it %s', async (_, faulty, type) => {
    let choose = faulty;
    const { call } = await start({ policy: () => choose() }, { policies });
    await expect(call(failing())).rejects.toBeInstanceOf(type);
    choose = () => 'pro';
    await expect(call(failing())).resolves.toBe('ok');
  });
});

it('a policy function is given the instance and the arguments, and follows updates', async () => {
  @Injectable()
  class Reports {
    readonly plans = { 7: 'pro' };

    @Retryable({
      policy(this: Reports, tenant) {
        return this.plans[tenant];
      },
    })
    async make(_tenant: number, work: () => unknown) {
      return work();
    }
  }
  const { app, retry } = await boot(
    { providers: [Reports] },
    { policies: { pro: { maxAttempts: 2 } } },
  );
  const attempts = async (work = broken()) => (
    await settle(app.get(Reports).make(7, work)),
    work.times.length
  );
  expect(await attempts()).toBe(2);
  retry.updatePolicy('pro', { maxAttempts: 5 });
  expect(await attempts()).toBe(5);
});
