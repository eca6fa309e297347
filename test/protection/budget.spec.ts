import { jest } from '@jest/globals';
import { Backoff } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, httpError, NAME } from '../support/entry-points.js';
import { advance, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { changesOf, repeat, stateOf } from './observe.js';

useFakeTime();

const down = new Error('down');
const ONE_A_SECOND = { burst: 1, perSecond: 1 };

function blip(untilMs: number, roundTripMs: number) {
  return async () => {
    const up = performance.now() >= untilMs;
    await sleep(roundTripMs);
    if (!up) throw down;
    return 'ok';
  };
}

describe.each(entryPoints)('the retry budget, through $entry', ({ start }) => {
  it('gives 100 concurrent calls on a fresh app all three attempts', async () => {
    const { call, metrics } = await start();
    repeat(100, () => watch(call(broken(down))));
    await advance(600);
    expect(metrics.get(NAME)).toMatchObject({ attempts: 300, stopped: { exhausted: 100 } });
  });

  it('makes an unpaid retry wait, and pays in order of arrival', async () => {
    const { call, metrics } = await start({ maxAttempts: 50, backoff: 100, budget: ONE_A_SECOND });
    const works = repeat(3, () => broken(down));
    for (const work of works) {
      watch(call(work));
      await advance(1);
    }
    await advance(500);
    expect(stateOf(metrics).budget).toEqual({ state: 'exhausted', available: 0, waiting: 3 });
    await advance(2700);
    const retriedInSecond = works.map(({ times }) =>
      times.slice(1).map((t) => Math.floor(t / 1000)),
    );
    expect(retriedInSecond).toEqual([[0, 3], [1], [2]]);
  });

  it('throws the last error when the remaining backoffs would have ended', async () => {
    const { call, metrics } = await start({ backoff: Backoff.linear(100), budget: ONE_A_SECOND });
    const [, unpaid] = repeat(2, () => watch(call(broken(down))));
    await advance(300);
    expect(unpaid).toEqual({ error: down, at: 300 });
    expect(metrics.get(NAME).stopped.budget).toBe(2);
    expect(stateOf(metrics).budget!.waiting).toBe(0);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('stops waiting at the deadline', async () => {
    const options = { maxAttempts: 50, backoff: 10, totalTimeout: 200, budget: ONE_A_SECOND };
    const { call, metrics } = await start(options);
    const result = watch(call(broken(down)));
    await advance(200);
    expect(result).toEqual({ error: down, at: 200 });
    expect(metrics.get(NAME).stopped.deadline).toBe(1);
    expect(stateOf(metrics).budget!.waiting).toBe(0);
  });

  it('stops waiting at shutdown, and leaves no timer', async () => {
    const { call, app } = await start({ maxAttempts: Infinity, backoff: 10, budget: ONE_A_SECOND });
    const result = watch(call(broken(down)));
    await advance(100);
    await app.close();
    await advance(0);
    expect(result).toEqual({ error: down, at: 100 });
    expect(jest.getTimerCount()).toBe(0);
  });

  it('gets back the price of a retry that is refused', async () => {
    const budget = { burst: 1, perSecond: 0.001 };
    const { call, metrics } = await start({
      backoff: 10,
      budget,
      rateLimit: { limit: 1, per: '1s' },
    });
    watch(call(broken(down)));
    await advance(10);
    expect(metrics.get(NAME).stopped.rateLimited).toBe(1);
    expect(stateOf(metrics).budget!.available).toBe(1);
  });

  it('can be turned off', async () => {
    const { call, metrics } = await start({ budget: 'false' });
    repeat(150, () => watch(call(broken(down))));
    await advance(600);
    expect(metrics.get(NAME).attempts).toBe(450);
    expect(stateOf(metrics)).toEqual({});
  });
});

describe('the retry budget', () => {
  it('holds an outage to the floor, and announces it once', async () => {
    const { retry, metrics } = await boot();
    const changes = changesOf(metrics, 'budget');
    for (let tick = 0; tick < 100; tick++) {
      repeat(10, () => watch(retry.execute(broken(down))));
      await advance(100);
    }
    expect(metrics.get('execute').retries).toBeGreaterThan(260);
    expect(metrics.get('execute').retries).toBeLessThanOrEqual(220 + 5 * 10);
    expect(changes).toEqual(['exhausted']);

    await retry.execute(() => 'ok');
    await advance(30_000);
    await retry.execute(() => 'ok');
    expect(changes).toEqual(['exhausted', 'available']);
  });

  it.each([
    { calls: 1000, blipMs: 150, roundTripMs: 5 },
    { calls: 500, blipMs: 300, roundTripMs: 50 },
    { calls: 4000, blipMs: 150, roundTripMs: 5 },
  ])('loses none of $calls calls to a $blipMs ms blip, $roundTripMs ms away', async (shape) => {
    const { retry, metrics } = await boot();
    // Not before, since Nest makes its modules' ids from it.
    jest.spyOn(Math, 'random').mockReturnValue(0.25);
    // One timer answers all who ask in the same millisecond, which keeps fake time quick.
    const answers: Promise<string>[] = [];
    const work = () => (answers[performance.now()] ??= blip(shape.blipMs, shape.roundTripMs)());
    repeat(shape.calls, () => watch(retry.execute(work)));
    await advance(1000);
    expect(metrics.get('execute').successes).toBe(shape.calls);
  });

  it('drains a backlog larger than its reserve in spite of stray failures', async () => {
    const defaults = { backoff: Backoff.linear(200), budget: { burst: 20 } };
    const { retry, metrics } = await boot({}, { defaults });
    let requests = 0;
    const work = () => (performance.now() < 100 || ++requests % 100 === 0 ? broken(down)() : 'ok');
    repeat(1000, () => watch(retry.execute(work)));
    await advance(1000);
    expect(metrics.get('execute')).toMatchObject({ successes: 1000 });
  });

  it('holds down an overload whose answers come in long runs', async () => {
    const defaults = { backoff: 100, budget: { burst: 2, perSecond: 1 } };
    const { retry, metrics } = await boot({}, { defaults });
    const served: number[] = [];
    const work = () => {
      const window = Math.floor(performance.now() / 500);
      served[window] = (served[window] ?? 0) + 1;
      return served[window] <= 100 ? 'ok' : Promise.reject(down);
    };
    for (let tick = 0; tick < 100; tick++) {
      repeat(15, () => watch(retry.execute(work, { maxAttempts: 10 })));
      await advance(50);
    }
    const { retries, successes } = metrics.get('execute');
    expect(retries).toBeLessThanOrEqual(20 + 20 + 0.45 * successes + 5);
  });

  it('is refilled by successes after a time at rest, and no further than its burst', async () => {
    const defaults = { maxAttempts: 2, backoff: 10, budget: { burst: 5, perSecond: 0.001 } };
    const { retry, metrics } = await boot({}, { defaults });
    const succeed = async (count: number) => {
      for (let n = 0; n < count; n++) await retry.execute(() => 'ok');
    };
    for (let round = 0; round < 2; round++) {
      await succeed(100);
      expect(stateOf(metrics, 'execute').budget).toMatchObject({
        state: 'available',
        available: 5,
      });
      repeat(6, () => watch(retry.execute(broken(down))));
      await advance(100);
      await succeed(21);
      expect(stateOf(metrics, 'execute').budget).toMatchObject({
        state: 'exhausted',
        available: 2,
      });
    }
  });

  it('is refilled by successes while the retry that it paid is still running', async () => {
    const defaults = { backoff: 10, budget: { burst: 5, perSecond: 0.001 } };
    const { retry, metrics } = await boot({}, { defaults });
    watch(retry.execute(({ attempt }) => (attempt === 1 ? Promise.reject(down) : sleep(100))));
    await advance(10);
    expect(stateOf(metrics, 'execute').budget!.available).toBe(4);
    await Promise.all(repeat(11, () => retry.execute(() => 'ok')));
    expect(stateOf(metrics, 'execute').budget!.available).toBe(5);
  });

  it.each([
    [true, { state: 'exhausted', available: 0, waiting: 100 }],
    [{ burst: 250 }, { state: 'exhausted', available: 50, waiting: 100 }],
    [false, undefined],
  ])('loses no waiting call when a later call sets it to %j', async (budget, state) => {
    const { retry, metrics } = await boot({}, { defaults: { backoff: 100, dependency: 'orders' } });
    const work = blip(50, 10);
    repeat(300, () => watch(retry.execute(work)));
    await advance(110);
    watch(retry.execute(work, { budget }));
    expect(stateOf(metrics, 'orders').budget).toEqual(state);
    await advance(200);
    expect(metrics.get('execute').successes).toBe(301);
  });

  it('ties retries to answers when the dependency answers only retries', async () => {
    const defaults = { backoff: 10, budget: { burst: 10, perSecond: 1 } };
    const { retry, metrics } = await boot({}, { defaults });
    for (let tick = 0; tick < 100; tick++) {
      repeat(5, () => watch(retry.execute(failing(down))));
      await advance(10);
    }
    const { retries, successes } = metrics.get('execute');
    expect(retries).toBeGreaterThan(100);
    expect(retries).toBeLessThanOrEqual(100 + 10 + 0.45 * successes + 1);
  });

  it('is refilled by an error that is not retryable, which is an answer too', async () => {
    const budget = { burst: 5, perSecond: 0.001 };
    const { retry, metrics } = await boot({}, { defaults: { backoff: 10, budget } });
    repeat(20, () => watch(retry.execute(failing(down, httpError(404)))));
    await advance(100);
    expect(metrics.get('execute').stopped.notRetryable).toBe(20);
  });

  it('lets a cancelled call leave the line, and the next be paid in its place', async () => {
    const defaults = { maxAttempts: Infinity, backoff: 10, budget: ONE_A_SECOND };
    const { retry } = await boot({}, { defaults });
    const controller = new AbortController();
    watch(retry.execute(broken(down), { maxAttempts: 2 }));
    await advance(1);
    const cancelled = watch(retry.execute(broken(down), { signal: controller.signal }));
    await advance(1);
    const next = watch(retry.execute(failing(down)));
    await advance(98);
    controller.abort('gone');
    await advance(1000);
    expect(cancelled).toEqual({ error: 'gone', at: 100 });
    expect(next.value).toBe('ok');
  });

  it('holds 10,000 waiters, and endless calls beyond that still get through', async () => {
    const defaults = { maxAttempts: Infinity, backoff: 10, budget: { burst: 1, perSecond: 0.5 } };
    const { retry, metrics } = await boot({}, { defaults });
    const work = () => (performance.now() < 100 ? Promise.reject(down) : 'ok');
    repeat(10_050, () => watch(retry.execute(work)));
    await advance(50);
    expect(stateOf(metrics, 'execute').budget!.waiting).toBe(10_000);

    const oneTooMany = watch(retry.execute(work, { maxAttempts: 100 }));
    await advance(10);
    expect(oneTooMany).toEqual({ error: down, at: 60 });
    await advance(5000);
    expect(metrics.get('execute').successes).toBe(10_050);
  });
});
