import { jest } from '@jest/globals';
import type { RetryOptions } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { advance, never, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf } from './observe.js';

useFakeTime();

const down = new Error('down');
const failAfter = (ms: number) => sleep(ms).then(() => Promise.reject(down));
const failAtOnce = () => Promise.reject(down);

/** Work that fails at once, and whose retries do as `onRetry` does. */
const retriedAs =
  (onRetry: () => Promise<unknown>) =>
  ({ attempt }: { attempt: number }) =>
    attempt === 1 ? failAtOnce() : onRetry();

/** One retry is paid at 100 ms, and the patience of any other ends at 200 ms. */
const bootScarce = (options: RetryOptions = {}) =>
  boot({}, { defaults: { backoff: 100, budget: { burst: 1, perSecond: 0.001 }, ...options } });

describe('a retry that waits for the budget while paid retries are unanswered', () => {
  it.each([
    { blipMs: 50, failMs: 5, answerMs: 500, defaults: {} },
    { blipMs: 50, failMs: 5, answerMs: 4000, defaults: {} },
    { blipMs: 500, failMs: 100, answerMs: 100, defaults: {} },
    { blipMs: 50, failMs: 5, answerMs: 5, defaults: { maxAttempts: 2, backoff: 100 } },
  ])('is not lost to a $blipMs ms blip when a success takes $answerMs ms', async (shape) => {
    jest.spyOn(Math, 'random').mockReturnValue(0.25);
    const { retry, metrics } = await boot({}, { defaults: shape.defaults });
    // One timer answers all who ask in the same millisecond, which keeps fake time quick.
    const answers: Promise<void>[] = [];
    const answer = (time: number) =>
      time < shape.blipMs ? failAfter(shape.failMs) : sleep(shape.answerMs);
    const work = () => (answers[performance.now()] ??= answer(performance.now()));
    repeat(500, () => watch(retry.execute(work)));
    await advance(10_000);
    expect(metrics.get('execute').successes).toBe(500);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('stays through quick failures among the retries that a slow success has earned', async () => {
    const { retry, metrics } = await bootScarce({ maxAttempts: 2 });
    let retries = 0;
    const onRetry = () => (++retries % 5 === 0 ? failAtOnce() : sleep(500));
    repeat(200, () => watch(retry.execute(retriedAs(onRetry))));
    await advance(2000);
    expect(metrics.get('execute')).toMatchObject({ retries: 200, successes: 160 });
  });

  it('stays through a stray failure among them', async () => {
    const { retry } = await bootScarce({ maxAttempts: 2, budget: { burst: 2, perSecond: 0.001 } });
    watch(retry.execute(retriedAs(() => sleep(500))));
    watch(retry.execute(retriedAs(() => failAfter(300))));
    await advance(1);
    const waiter = watch(retry.execute(retriedAs(async () => 'ok')));
    await advance(700);
    expect(waiter.value).toBe('ok');
  });

  it.each([
    { fails: 'at once', onRetry: failAtOnce, maxAttempts: 3, at: 200 },
    { fails: 'at once', onRetry: failAtOnce, maxAttempts: 2, at: 100 },
    { fails: 'slowly', onRetry: () => failAfter(700), maxAttempts: 3, at: 800 },
    { fails: 'to end', onRetry: never, maxAttempts: 3, at: 5200 },
  ])('gives up at $at ms if the paid retry fails $fails', async ({ onRetry, maxAttempts, at }) => {
    const { retry, metrics } = await bootScarce({ maxAttempts });
    const [, waiter] = repeat(2, () => watch(retry.execute(retriedAs(onRetry))));
    await advance(6000);
    expect(waiter).toEqual({ error: down, at });
    expect(metrics.get('execute').retries).toBe(1);
    expect(stateOf(metrics, 'execute').budget!.waiting).toBe(0);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('gives up within one attempt in an outage whose slow failures overlap', async () => {
    const { retry } = await bootScarce({ maxAttempts: 2, budget: { burst: 1, perSecond: 5 } });
    const calls = repeat(50, () => watch(retry.execute(retriedAs(() => failAfter(500)))));
    await advance(600);
    expect(calls.filter(({ at }) => at === 600)).toHaveLength(48);
  });

  it('is not held up by a retry that hung through an earlier wait', async () => {
    const { retry } = await bootScarce();
    repeat(2, () => watch(retry.execute(retriedAs(never))));
    await advance(6000);
    const later = watch(retry.execute(failAtOnce));
    await advance(200);
    expect(later).toEqual({ error: down, at: 6200 });
  });

  it.each(['deadline', 'cancellation', 'shutdown'])('ends at once on a %s', async (cause) => {
    const { app, retry, metrics } = await bootScarce();
    const controller = new AbortController();
    watch(retry.execute(retriedAs(never)));
    await advance(1);
    const options = cause === 'deadline' ? { totalTimeout: 999 } : { signal: controller.signal };
    const waiter = watch(retry.execute(failAtOnce, options));
    await advance(999);
    if (cause === 'cancellation') controller.abort(down);
    if (cause === 'shutdown') await app.close();
    await advance(0);
    expect(waiter).toEqual({ error: down, at: 1000 });
    expect(stateOf(metrics, 'execute').budget!.waiting).toBe(0);
    expect(jest.getTimerCount()).toBe(0);
  });
});
