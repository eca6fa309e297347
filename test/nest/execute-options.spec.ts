import { Module } from '@nestjs/common';
import {
  Backoff,
  RetryConfigError,
  RetryModule,
  RetryService,
  type ExecuteOptions,
} from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken } from '../support/entry-points.js';
import { advance, never, settle, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

async function start(policies = {}) {
  const { retry, metrics } = await boot({}, { defaults: { budget: false }, policies });
  /** The waits of a call whose every attempt fails. */
  const waitsOf = async (options: ExecuteOptions) => {
    const work = broken();
    await settle(retry.execute(work, options));
    return work.times.slice(1).map((time, at) => time - work.times[at]);
  };
  const errorOf = async (options: unknown) =>
    (await settle(retry.execute(() => 1, options as ExecuteOptions))).error;
  return { retry, metrics, waitsOf, errorOf };
}

describe('calls of execute whose options are much alike', () => {
  it('each run by their own', async () => {
    const { waitsOf } = await start();
    for (let round = 0; round < 2; round++) {
      expect(await waitsOf({ maxAttempts: 2, backoff: 10 })).toEqual([10]);
      expect(await waitsOf({ maxAttempts: 4, backoff: '1s' })).toEqual([1000, 1000, 1000]);
      expect(await waitsOf({ maxAttempts: undefined, backoff: 10 })).toEqual([10, 10]);
      expect(await waitsOf({ backoff: 2, maxAttempts: 2 })).toEqual([2]);
      expect(await waitsOf({ backoff: 10 })).toEqual([10, 10]);
    }
  });

  it('keep their own functions and signal while they overlap', async () => {
    const { retry } = await start();
    const controllers = [0, 1, 2, 3].map(() => new AbortController());
    const calls = controllers.map(({ signal }, n) => {
      const options = { backoff: 10, retryOn: () => n !== 1, fallback: () => n, signal };
      return watch(retry.execute(broken(), options));
    });
    controllers[2].abort('left');
    await advance(100);
    expect(calls).toMatchObject([{ value: 0, at: 20 }, { at: 0 }, { error: 'left' }, { value: 3 }]);
  });

  it('see what has changed in one object, at any depth', async () => {
    const { waitsOf } = await start();
    const tuning = { max: 10 };
    const rule = { when: [Error as unknown as string], backoff: Backoff.linear(10, tuning) };
    const options = { maxAttempts: 3, retryOn: [rule] };
    expect(await waitsOf(options)).toEqual([10, 10]);
    tuning.max = 15;
    expect(await waitsOf(options)).toEqual([10, 15]);
    options.maxAttempts = 2;
    expect(await waitsOf(options)).toEqual([10]);
    rule.when[0] = 'ECONNRESET';
    expect(await waitsOf(options)).toEqual([]);
  });

  it('see a getter, and an instance of a class, anew', async () => {
    const { waitsOf } = await start();
    let maxAttempts = 2;
    const backoff = new (class {
      strategy = 'fixed' as const;
      base = 10;
      tuning = {};
    })();
    const options = {
      backoff,
      get maxAttempts() {
        return maxAttempts;
      },
    };
    expect(await waitsOf(options)).toEqual([10]);
    [maxAttempts, backoff.base] = [3, 20];
    expect(await waitsOf(options)).toEqual([20, 20]);
  });

  it('follow a policy function, and an update of their policy', async () => {
    const { retry, waitsOf } = await start({ a: { backoff: 1 }, b: { backoff: 2 } });
    const names = ['a', 'b'];
    const policy = () => names.shift()!;
    expect([await waitsOf({ policy }), await waitsOf({ policy })].flat()).toEqual([1, 1, 2, 2]);
    expect(await waitsOf({ policy: 'a' })).toEqual([1, 1]);
    retry.updatePolicy('a', { backoff: 5 });
    expect(await waitsOf({ policy: 'a' })).toEqual([5, 5]);
  });

  it("follow an update of their policy through another module's service", async () => {
    @Module({
      imports: [RetryModule.forFeature({})],
      providers: [{ provide: 'feature', useExisting: RetryService }],
    })
    class Feature {}
    @Module({ providers: [{ provide: 'root', useExisting: RetryService }] })
    class Other {}
    const policies = { a: { maxAttempts: 1, backoff: 1 } };
    const { app } = await boot({ imports: [Feature, Other] }, { policies });
    const [feature, root] = ['feature', 'root'].map((token) => app.get<RetryService>(token));
    const attemptsBy = async (retry: RetryService) => {
      const work = broken();
      await settle(retry.execute(work, { policy: 'a' }));
      return work.times.length;
    };
    expect([await attemptsBy(feature), await attemptsBy(root)]).toEqual([1, 1]);
    root.updatePolicy('a', { maxAttempts: 2 });
    expect([await attemptsBy(feature), await attemptsBy(root)]).toEqual([2, 2]);
    feature.updatePolicy('a', { maxAttempts: 3 });
    expect([await attemptsBy(feature), await attemptsBy(root)]).toEqual([3, 3]);
  });

  it("have their policy's function, where an earlier call had its own", async () => {
    const { retry } = await start({ a: { maxAttempts: 1, fallback: () => 'policy' } });
    const values = [];
    for (const fallback of [() => 'first', undefined, () => 'third'])
      values.push(await retry.execute(broken(), { policy: 'a', fallback }));
    expect(values).toEqual(['first', 'policy', 'third']);
  });

  it('tell lists apart that differ in one function, or in what stands beside it', async () => {
    const { waitsOf } = await start();
    const [yes, no] = [() => true, () => false];
    const [short, long] = [() => 1, () => 2];
    const waitsBy = (when: () => boolean, backoff: () => number, maxAttempts = 2) =>
      waitsOf({ retryOn: [RangeError, { when, backoff, maxAttempts }] });
    for (let round = 0; round < 2; round++) {
      expect(await waitsBy(yes, short)).toEqual([1]);
      expect(await waitsBy(yes, long)).toEqual([2]);
      expect(await waitsBy(no, short)).toEqual([]);
      expect(await waitsBy(yes, short, 3)).toEqual([1, 1]);
    }
  });

  it('can change a protection, and change it back', async () => {
    const { retry, metrics } = await start();
    for (const maxConcurrent of [5, 9, 5, 5, 9]) {
      await retry.execute(() => 1, { name: 'db', bulkhead: { maxConcurrent } });
      expect(metrics.snapshot().dependencies.db.bulkhead).toMatchObject({ maxConcurrent });
    }
  });

  it('have a timeout of their own, after a call that had none', async () => {
    const { retry } = await start();
    await retry.execute(() => 1, { maxAttempts: 1, attemptTimeout: false });
    const timed = await settle(retry.execute(never, { maxAttempts: 1, attemptTimeout: 30 }));
    expect(timed).toMatchObject({ error: { name: 'AttemptTimeoutError' }, at: 30 });
  });

  const hedged = { hedge: { after: 5 }, idempotent: true, maxAttempts: 2 };
  it.each<[object, object]>([
    [{ maxAttempts: 2 }, { maxAttempts: 0 }],
    [{ retryOn: [503] }, { retryOn: [503, null] }],
    [{ backoff: Backoff.fixed(1) }, { backoff: Backoff.fixed(1, { max: 2 } as object) }],
    [{ fallback: () => 1 }, { fallback: 'method' }],
    [{ signal: new AbortController().signal }, { signal: {} }],
    [hedged, { ...hedged, idempotent: false }],
    [hedged, { ...hedged, maxAttempts: Infinity }],
  ])('are refused each time if bad, after %j', async (good, bad) => {
    const { errorOf } = await start();
    for (let round = 0; round < 2; round++) {
      expect(await errorOf(good)).toBeUndefined();
      expect(await errorOf(bad)).toBeInstanceOf(RetryConfigError);
    }
  });

  it("are refused with no timeout, by another name's adaptive bulkhead", async () => {
    const { errorOf } = await start();
    await errorOf({ name: 'a', dependency: 'db', bulkhead: 'adaptive', attemptTimeout: 50 });
    expect(await errorOf({ name: 'b', dependency: 'db', attemptTimeout: 50 })).toBeUndefined();
    const error = await errorOf({ name: 'b', dependency: 'db', attemptTimeout: false });
    expect(error.message).toContain("has bulkhead: 'adaptive'");
  });

  it.each<[string, object[]]>([
    ['value', [{ attemptTimeout: false }, { attemptTimeout: 50 }]],
    ['keys', [{ attemptTimeout: 50 }, {}, { attemptTimeout: 50 }]],
  ])(
    'let another name have an adaptive bulkhead once the latest has a timeout, by its %s',
    async (_, calls) => {
      const { errorOf } = await start();
      for (const call of calls) await errorOf({ name: 'a', dependency: 'db', ...call });
      const adaptive = { name: 'b', dependency: 'db', bulkhead: 'adaptive', attemptTimeout: 50 };
      expect(await errorOf(adaptive)).toBeUndefined();
    },
  );

  it('keep another name from an adaptive bulkhead while the latest has no timeout', async () => {
    const { errorOf } = await start();
    for (const call of [{}, { attemptTimeout: 50 }, {}])
      await errorOf({ name: 'a', dependency: 'db', ...call });
    const adaptive = { name: 'b', dependency: 'db', bulkhead: 'adaptive', attemptTimeout: 50 };
    expect(await errorOf(adaptive)).toBeInstanceOf(RetryConfigError);
    expect(await errorOf({ name: 'a', dependency: 'db' })).toBeUndefined();
  });

  it("get their protection back, once an update has moved another name's away", async () => {
    const { retry, metrics } = await start({ other: { dependency: 'db' } });
    const own = { name: 'own', dependency: 'db', bulkhead: { maxConcurrent: 5 } };
    const limitAfter = async (options: ExecuteOptions) => {
      await retry.execute(() => 1, options);
      return metrics.snapshot().dependencies.db.bulkhead!.maxConcurrent;
    };
    for (const maxConcurrent of [5, 9]) {
      await limitAfter(own);
      await limitAfter({ policy: 'other', bulkhead: { maxConcurrent } });
    }
    expect(await limitAfter(own)).toBe(9);
    retry.updatePolicy('other', { dependency: 'replica' });
    expect(await limitAfter(own)).toBe(5);
  });

  it('change no protection if refused for a hedge that is an instance of a class', async () => {
    const { metrics, errorOf } = await start();
    const hedge = new (class {
      after = 5;
    })();
    await errorOf({ name: 'db', bulkhead: { maxConcurrent: 5 } });
    const error = await errorOf({ name: 'db', bulkhead: { maxConcurrent: 1 }, hedge });
    expect(error).toBeInstanceOf(RetryConfigError);
    expect(metrics.snapshot().dependencies.db.bulkhead).toMatchObject({ maxConcurrent: 5 });
  });

  it('are refused without a walk along every path of what they wrongly hold', async () => {
    const { errorOf } = await start();
    let reads = 0;
    const order: object = {
      items: Array.from({ length: 300 }, () => ({
        get order() {
          reads++;
          return order;
        },
      })),
    };
    expect(await errorOf({ order })).toBeInstanceOf(RetryConfigError);
    expect(reads).toBeLessThan(300);
  });

  it('are refused if they hold themselves', async () => {
    const { errorOf } = await start();
    const retryOn: unknown[] = [];
    retryOn.push(retryOn);
    expect(await errorOf({ retryOn })).toBeInstanceOf(RetryConfigError);
  });
});
