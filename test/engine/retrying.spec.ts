import { jest } from '@jest/globals';
import { BadRequestException } from '@nestjs/common';
import {
  AttemptTimeoutError,
  Backoff,
  DeadlineExceededError,
  isTransactionConflict,
  isTransient,
  RetryContext,
} from 'nestjs-retryable';
import { broken, entryPoints, failing, httpError, NAME } from '../support/entry-points.js';
import { advance, never, settle, sleep, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

const gaps = (times: number[]) => times.slice(1).map((time, i) => time - times[i]);
const coded = (code: string) => Object.assign(new Error(code), { code });
const throws = () => {
  throw new Error('a bug in an option');
};

describe.each(entryPoints)('$entry', ({ start }) => {
  /** Runs `work` to the end of its call. */
  async function run(options, work, random = 0.5) {
    const { call, metrics } = await start(options);
    // Only now, as Nest makes its module ids from Math.random.
    const fixed = jest.spyOn(Math, 'random').mockReturnValue(random);
    const settled = await settle(call(work));
    fixed.mockRestore();
    const counts = metrics.get(NAME);
    const stopped = Object.keys(counts.stopped).filter((reason) => counts.stopped[reason] > 0);
    expect(jest.getTimerCount()).toBe(0);
    return { ...settled, counts, stopped: stopped.join() };
  }

  describe('waits', () => {
    it.each([
      ['the default, at its shortest', undefined, 0, [100, 200, 400, 800]],
      ['the default, at its longest', undefined, 1, [200, 400, 800, 1600]],
      ['immediate', Backoff.immediate(), 0, [0, 0, 0, 0]],
      ['a bare duration', '1.5 s', 0, [1500, 1500, 1500, 1500]],
      ['fixed', Backoff.fixed('2s'), 0, [2000, 2000, 2000, 2000]],
      ['fixed with full jitter', Backoff.fixed(100, { jitter: 'full' }), 0.25, [25, 25, 25, 25]],
      ['linear', Backoff.linear('3s'), 0, [3000, 6000, 9000, 12_000]],
      ['linear with a cap', Backoff.linear('3s', { max: '7s' }), 0, [3000, 6000, 7000, 7000]],
      [
        'exponential',
        Backoff.exponential(10, { jitter: 'none', factor: '3' }),
        0,
        [10, 30, 90, 270],
      ],
      [
        'exponential, capped at 30 s',
        Backoff.exponential(500, { factor: 10 }),
        1,
        [500, 5000, 30_000, 30_000],
      ],
      [
        'exponential, capped at 32d',
        Backoff.exponential('2s', { factor: 10 }),
        1,
        [2000, 20_000, 64_000, 64_000],
      ],
      ['random', Backoff.random(100, 300), 0.25, [150, 150, 150, 150]],
      ['decorrelated', Backoff.decorrelated(100), 0.5, [200, 350, 575, 913]],
      ['a function', (failed, error) => `${failed * error.message.length}ms`, 0, [4, 8, 12, 16]],
      ['longer than a timer can be', '30d', 0, Array(4).fill(30 * 86_400_000)],
    ])('%s', async (_, backoff, random, expected) => {
      const work = broken();
      const { error, stopped } = await run({ maxAttempts: 5, backoff }, work, random);
      expect(gaps(work.times)).toEqual(expected);
      expect(error).toBe(work.error);
      expect(stopped).toBe('exhausted');
    });

    it.each([
      ['throws', throws],
      ['gives NaN', () => NaN],
      ['gives Infinity', () => Infinity],
      ['gives a negative wait', () => -1],
      ['gives nothing', () => undefined],
      ['rejects', async () => throws()],
    ])('uses the default backoff when the function %s', async (_, backoff) => {
      const work = broken();
      expect((await run({ backoff }, work, 1)).error).toBe(work.error);
      expect(gaps(work.times)).toEqual([200, 400]);
    });

    it('stays at the cap when the exponent overflows', async () => {
      const work = failing(...Array(1100).fill('down'));
      const backoff = Backoff.exponential(1, { max: 8, jitter: 'none' });
      expect((await run({ maxAttempts: Infinity, backoff, budget: false }, work)).value).toBe('ok');
      expect(new Set(gaps(work.times).slice(3))).toEqual(new Set([8]));
    });

    it('is lengthened, never shortened, by Retry-After', async () => {
      const work = failing(
        httpError(429, { 'retry-after': '7' }),
        httpError(503, { 'retry-after': '1' }),
      );
      await run({ backoff: '2s' }, work);
      expect(gaps(work.times)).toEqual([7000, 2000]);
    });

    it('gives up on a Retry-After above the limit, unless it is endless', async () => {
      const busy = httpError(429, { 'retry-after': '61' });
      expect(await run({}, failing(busy))).toMatchObject({
        error: busy,
        at: 0,
        stopped: 'retryAfterTooLong',
      });
      expect(await run({ maxAttempts: Infinity }, failing(busy))).toMatchObject({
        value: 'ok',
        at: 61_000,
      });
    });
  });

  describe('attempts', () => {
    it('makes three by default, and counts them', async () => {
      const { value, counts } = await run({ backoff: 10 }, failing('a', 'b'));
      expect(value).toBe('ok');
      expect(counts).toMatchObject({
        calls: 1,
        attempts: 3,
        retries: 2,
        successes: 1,
        successesAfterRetry: 1,
        failures: 0,
        inFlight: 0,
        duration: { count: 1, sumMs: 20, maxMs: 20 },
      });
    });

    it('fails fast with maxAttempts: 1', async () => {
      expect(await run({ maxAttempts: 1 }, failing('a'))).toMatchObject({ error: 'a', at: 0 });
    });

    it('ends an endless call on a permanent error', async () => {
      const gone = httpError(404);
      const work = failing(...Array(50).fill('down'), gone);
      expect(await run({ maxAttempts: Infinity, backoff: 10 }, work)).toMatchObject({
        error: gone,
        at: 500,
      });
    });

    it.each([[Object.freeze({ frozen: true })], ['text'], [undefined], [null], [0]])(
      'throws the last error itself: %p',
      async (last) => {
        const settled = await run({}, failing(new Error('first'), 'second', last));
        expect(settled).toHaveProperty('error');
        expect(settled.error).toBe(last);
      },
    );

    it('numbers them, under one idempotency key for each call', async () => {
      const { call } = await start();
      const seen: [number, string][] = [];
      const work = () => {
        const { attempt, idempotencyKey } = RetryContext.current()!;
        seen.push([attempt, idempotencyKey]);
        if (attempt < 2) throw new Error('down');
      };
      await settle(call(work));
      await settle(call(work));
      expect(seen.map(([attempt]) => attempt)).toEqual([1, 2, 1, 2]);
      const [a, b, c, d] = seen.map(([, key]) => key);
      expect([a === b, b === c, c === d]).toEqual([true, false, true]);
      expect(RetryContext.current()).toBeUndefined();
    });
  });

  describe('kinds of error', () => {
    class LockConflict extends Error {}
    class Invalid extends Error {}

    it('gives each kind its own strategy, and the first match wins', async () => {
      const retryOn = [
        { when: LockConflict, backoff: Backoff.immediate() },
        { when: [503, 'EBUSY'], backoff: '5s' },
        { when: Error, backoff: 1 },
      ];
      const invalid = new Invalid();
      const work = failing(
        new LockConflict(),
        httpError(503),
        coded('EBUSY'),
        new Error(),
        invalid,
      );
      const settled = await run({ maxAttempts: 9, retryOn, neverRetryOn: Invalid }, work);
      expect(gaps(work.times)).toEqual([0, 5000, 5000, 1]);
      expect(settled).toMatchObject({ error: invalid, stopped: 'notRetryable' });
    });

    it.each([
      ['a rule with more attempts', { retryOn: { when: Error, maxAttempts: 5 } }, new Error(), 5],
      ['a rule with fewer', { retryOn: { when: Error, maxAttempts: 2 } }, new Error(), 2],
      ['an unlisted error', { retryOn: [503] }, httpError(500), 1],
      ['a listed permanent error', { retryOn: 404 }, httpError(404), 3],
      ['a listed cause', { retryOn: 'EBUSY' }, new Error('', { cause: coded('EBUSY') }), 3],
      ['neverRetryOn against retryOn', { retryOn: 503, neverRetryOn: 503 }, httpError(503), 1],
      ['an unknown error', {}, new Error(), 3],
      ['an unknown error under isTransient', { retryOn: isTransient }, new Error(), 1],
      ['a bug', {}, new TypeError('x is not a function'), 1],
      [
        'a permanent error with a transient cause',
        {},
        new BadRequestException('', { cause: coded('ECONNRESET') }),
        1,
      ],
      [
        'a server that says not to',
        { maxAttempts: Infinity },
        httpError(503, { 'x-should-retry': 'false' }),
        1,
      ],
      ['a flagged error', {}, httpError(503, { 'retry-not-allowed': 'true' }), 1],
      ['a deadlock', {}, coded('40P01'), 1],
      ['a deadlock under a broad matcher', { retryOn: [Error, () => true] }, coded('40P01'), 1],
      ['a deadlock that is named', { retryOn: isTransactionConflict }, coded('40P01'), 3],
      ["a deadlock under retryAt: 'here'", { retryAt: 'here' }, coded('40P01'), 3],
      ['a retryOn that throws', { retryOn: throws }, new Error(), 1],
      ['a retryOn that rejects', { retryOn: async () => throws() }, new Error(), 1],
      ['a neverRetryOn that throws', { neverRetryOn: throws }, new Error(), 1],
    ])('%s', async (_, options, error, attempts) => {
      const work = broken(error);
      expect((await run(options, work)).error).toBe(error);
      expect(work.times).toHaveLength(attempts);
    });
  });

  describe('results', () => {
    it('retries those that the predicate picks, and returns the last as it is', async () => {
      let n = 0;
      const settled = await run({ backoff: 10, retryOnResult: (r) => r.pending }, () => ({
        pending: true,
        n: ++n,
      }));
      expect(settled).toMatchObject({ value: { n: 3 }, at: 20, stopped: 'exhausted' });
    });

    it('returns the result when the predicate throws', async () => {
      expect(await run({ retryOnResult: throws }, () => 'ok')).toMatchObject({
        value: 'ok',
        at: 0,
      });
    });

    it('retries a failed Response, and cancels only the bodies that it discards', async () => {
      const responses: Response[] = [];
      const work = () =>
        responses[
          responses.push(new Response('busy', { status: 503, headers: { 'retry-after': '2' } })) - 1
        ];
      const { value, at } = await run({ fallback: () => 'unused' }, work);
      expect(responses.map(({ bodyUsed }) => bodyUsed)).toEqual([true, true, false]);
      expect([at, await value.text()]).toEqual([4000, 'busy']);
    });

    it.each([
      [404, {}],
      [503, { retryOnResult: false }],
      [503, { retryOn: 429 }],
    ])('returns a %d at once under %j', async (status, options) => {
      const { counts } = await run(options, () => new Response('', { status }));
      expect(counts).toMatchObject({ attempts: 1, successes: 1 });
    });
  });

  describe('time limits', () => {
    it('aborts and retries an attempt that times out, whatever retryOn lists', async () => {
      const signals: AbortSignal[] = [];
      const work = () => (signals.push(RetryContext.current()!.signal), never());
      const { error, at } = await run({ attemptTimeout: '1s', backoff: 100, retryOn: 429 }, work);
      expect(error).toBeInstanceOf(AttemptTimeoutError);
      expect(at).toBe(3200);
      expect(signals.map(({ reason }) => reason.name)).toEqual(
        Array(3).fill('AttemptTimeoutError'),
      );
    });

    it('does not retry a timeout that neverRetryOn names', async () => {
      expect((await run({ attemptTimeout: 50, neverRetryOn: AttemptTimeoutError }, never)).at).toBe(
        50,
      );
    });

    it('limits the whole call, and tells each attempt the least of its limits', async () => {
      const remaining: unknown[] = [];
      const work = () => (remaining.push(RetryContext.current()!.remainingMs), never());
      const settled = await run({ attemptTimeout: 400, totalTimeout: 700, backoff: 100 }, work);
      expect(settled).toMatchObject({
        error: expect.any(DeadlineExceededError),
        at: 700,
        stopped: 'deadline',
      });
      expect(remaining).toEqual([400, 200]);
    });

    it('does not begin a wait that would outlast the deadline', async () => {
      const work = broken();
      const settled = await run({ totalTimeout: 1000, backoff: 600 }, work);
      expect(settled).toMatchObject({ error: work.error, at: 600, stopped: 'deadline' });
    });

    it('ends its limits when the method returns', async () => {
      const { value } = await run(
        { attemptTimeout: 10, totalTimeout: 20 },
        () => RetryContext.current()!.signal,
      );
      await advance(1000);
      expect(value.aborted).toBe(false);
    });

    it('ignores what an attempt does after it has timed out', async () => {
      const work = async () => {
        if (RetryContext.current()!.attempt === 2) return sleep(90).then(() => 'second');
        await sleep(150);
        throw new Error('late');
      };
      expect(await run({ attemptTimeout: 100, backoff: 0 }, work)).toMatchObject({
        value: 'second',
        at: 190,
      });
    });
  });

  describe('onRetry', () => {
    it('is told of each retry, and awaited before the wait', async () => {
      const onRetry = jest.fn((_retry: unknown) => sleep(50));
      const work = failing('a', 'b');
      await run({ backoff: Backoff.linear(10), onRetry }, work);
      expect(gaps(work.times)).toEqual([60, 70]);
      expect(onRetry.mock.calls).toEqual([
        [{ method: NAME, attempt: 1, waitMs: 10, error: 'a' }],
        [{ method: NAME, attempt: 2, waitMs: 20, error: 'b' }],
      ]);
    });

    it.each([throws, async () => throws()])('changes nothing when it fails', async (onRetry) => {
      expect(await run({ backoff: 10, onRetry }, failing('a'))).toMatchObject({
        value: 'ok',
        at: 10,
      });
    });

    it('cannot hold the call past its deadline', async () => {
      expect(await run({ totalTimeout: '1s', onRetry: never }, failing('a'))).toMatchObject({
        error: 'a',
        at: 1000,
      });
    });
  });

  describe('fallback', () => {
    it('runs once, with the last error, when the attempts are spent', async () => {
      const fallback = jest.fn(async (error: unknown) => `saved from ${String(error)}`);
      const { value, counts, stopped } = await run({ fallback }, failing('a', 'b', 'c'));
      expect([value, stopped, fallback.mock.calls.length]).toEqual([
        'saved from c',
        'exhausted',
        1,
      ]);
      expect(counts).toMatchObject({ calls: 1, fallbacks: 1, failures: 0, successes: 0 });
    });

    it('runs after totalTimeout, and is not bound by it', async () => {
      const fallback = () => sleep(500).then(() => RetryContext.current()!.signal.aborted);
      expect(await run({ totalTimeout: 100, fallback }, never)).toMatchObject({
        value: false,
        at: 600,
      });
    });

    it('does not run after a permanent error', async () => {
      const gone = httpError(404);
      expect((await run({ fallback: () => 'saved' }, failing(gone))).error).toBe(gone);
    });

    it('fails the call with its own error', async () => {
      const { error, counts } = await run({ fallback: throws }, broken());
      expect(error.message).toBe('a bug in an option');
      expect(counts).toMatchObject({ calls: 1, fallbacks: 0, failures: 1 });
    });
  });

  describe('idempotent: false', () => {
    it.each([
      ['a refused connection', Object.assign(coded('ECONNREFUSED'), { syscall: 'connect' })],
      ['a 429', httpError(429)],
      ['a reset', coded('ECONNRESET')],
    ])('runs once, since %s says nothing of the steps before it', async (_, error) => {
      const options = { idempotent: false, maxAttempts: 9, fallback: () => 'saved' };
      const work = failing(error);
      expect(await run(options, work)).toMatchObject({ error, stopped: 'unsafeWrite' });
      expect(work.times).toHaveLength(1);
    });
  });

  describe('shutdown', () => {
    it.each([{}, { maxAttempts: Infinity }, { detached: true }, { onRetry: never }])(
      'ends a wait at once, with no fallback, under %p',
      async (options) => {
        const { app, call, metrics } = await start({
          backoff: '1h',
          fallback: () => 'saved',
          ...options,
        });
        const settled = watch(call(failing('down')));
        await advance(10);
        await app.close();
        await advance(0);
        expect(settled).toEqual({ error: 'down', at: 10 });
        expect(metrics.get(NAME).stopped.cancelled).toBe(1);
        expect(jest.getTimerCount()).toBe(0);
      },
    );

    it('lets the running attempt finish, and starts no retry', async () => {
      const { app, call } = await start();
      const succeeds = watch(call(() => sleep(100).then(() => 'ok')));
      const fails = watch(call(() => sleep(100).then(() => Promise.reject('down'))));
      await app.close();
      await advance(5000);
      expect([succeeds, fails]).toEqual([
        { value: 'ok', at: 100 },
        { error: 'down', at: 100 },
      ]);
    });
  });
});
