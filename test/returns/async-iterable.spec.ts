import { jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import { Retryable, RetryContext, type RetryableOptions } from 'nestjs-retryable';
import { PassThrough } from 'node:stream';
import OpenAI from 'openai';
import { callee, inTurn, status, type Answer } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { failing } from '../support/entry-points.js';
import { advance, never, settle, sleep, useFakeTime, watch } from '../support/fake-time.js';

Logger.overrideLogger(false);

type Source = () => AsyncIterable<unknown>;

async function all(values: AsyncIterable<unknown>, seen: unknown[] = []) {
  for await (const value of values) seen.push(value);
  return seen;
}

const attempt = () => RetryContext.current()!.attempt;

describe.each(['generated', 'returned'] as const)('an async iterable that is %s', (method) => {
  async function start(options: RetryableOptions = {}) {
    @Injectable()
    class Feed {
      @Retryable({ backoff: 10, ...options })
      async *generated(source: Source) {
        return yield* source();
      }
      @Retryable({ backoff: 10, ...options })
      returned(source: Source): AsyncIterable<unknown> {
        return source();
      }
    }
    const { app, metrics, retry } = await boot({ providers: [Feed] });
    const read = (source: Source) => app.get(Feed)[method](source) as AsyncGenerator;
    return { read, retry, counts: () => metrics.get(`Feed.${method}`) };
  }

  describe('on fake time', () => {
    useFakeTime();

    it('is retried until its first value, and begins when that is asked for', async () => {
      const { read, counts } = await start();
      const values = read(async function* () {
        if (attempt() < 3) throw new Error('down');
        yield* [1, 2];
      });
      await advance(100);
      expect(counts().calls).toBe(0);
      expect(await settle(all(values))).toEqual({ value: [1, 2], at: 120 });
      expect(counts()).toMatchObject({ attempts: 3, successes: 1 });
    });

    it('is neither retried nor limited after its first value', async () => {
      const { read, counts } = await start({ attemptTimeout: 100 });
      const seen: unknown[] = [];
      const source = async function* () {
        yield 1;
        await sleep(500);
        yield 2;
        throw 'late';
      };
      expect(await settle(all(read(source), seen))).toEqual({ error: 'late', at: 500 });
      expect([seen, counts().attempts]).toEqual([[1, 2], 1]);
    });

    it('succeeds when it ends with no value', async () => {
      const { read, counts } = await start({ retryOnResult: () => true });
      expect(await all(read(async function* () {}))).toEqual([]);
      expect(counts().successes).toBe(1);
    });

    it('is closed by a break, and by a timeout', async () => {
      const { read } = await start({ attemptTimeout: 100 });
      const closed: number[] = [];
      const source = async function* () {
        const number = attempt();
        try {
          await sleep(number === 1 ? 300 : 0);
          yield* [number, 'more'];
        } finally {
          closed.push(number);
        }
      };
      const first = async () => {
        for await (const value of read(source)) return value;
      };
      expect((await settle(first())).value).toBe(2);
      expect(closed).toEqual([2, 1]);
    });

    it.each([
      ['an attempt', never, true],
      ['a wait', () => Promise.reject('down'), false],
    ])('is cancelled by return() during %s', async (_, work, aborted) => {
      const { read, counts } = await start();
      const signals: AbortSignal[] = [];
      const values = read(async function* () {
        signals.push(RetryContext.current()!.signal);
        yield work();
      });
      const pending = watch(values.next());
      await advance(5);
      expect(await values.return('bye')).toEqual({ done: true, value: 'bye' });
      await advance(1000);
      expect(pending).toEqual({ value: { done: true, value: undefined }, at: 5 });
      expect(signals.map((signal) => signal.aborted)).toEqual([aborted]);
      expect(counts()).toMatchObject({ inFlight: 0, stopped: { cancelled: 1 } });
    });

    it('is cancelled by return() while it waits for a later value', async () => {
      const { read } = await start();
      const values = read(async function* () {
        const { signal } = RetryContext.current()!;
        yield 1;
        await new Promise((resolve) => signal.addEventListener('abort', resolve));
      });
      await values.next();
      const pending = watch(values.next());
      await advance(5);
      await values.return(undefined);
      expect(pending.value.done).toBe(true);
    });

    it('does no work if it is closed unread', async () => {
      const { read, counts } = await start();
      const work = jest.fn();
      const values = read(async function* () {
        yield work();
      });
      await values.return(undefined);
      await advance(1);
      expect([await all(values), work.mock.calls, counts().calls]).toEqual([[], [], 0]);
    });

    it('answers calls of next() in order, and passes on what they send', async () => {
      const { read } = await start();
      const values = read(async function* () {
        if (attempt() === 1) throw 'down';
        return yield yield 'first';
      });
      const { value } = await settle(
        Promise.all([values.next(), values.next('b'), values.next('c')]),
      );
      expect(value).toEqual([
        { done: false, value: 'first' },
        { done: false, value: 'b' },
        { done: true, value: 'c' },
      ]);
    });

    it('gives no value to a next() that follows return() at once', async () => {
      const { read } = await start();
      const values = read(async function* () {
        yield* [1, 2];
      });
      await values.next();
      const steps = await Promise.all([values.return(undefined), values.next()]);
      expect(steps.map(({ done }) => done)).toEqual([true, true]);
    });

    it('has its first value judged by retryOnResult, and the last stream returned whole', async () => {
      const { read } = await start({ retryOnResult: (value) => value === 'pending' });
      const closed = jest.fn();
      const source = async function* () {
        try {
          yield* ['pending', attempt()];
        } finally {
          closed();
        }
      };
      expect((await settle(all(read(source)))).value).toEqual(['pending', 3]);
      expect(closed).toHaveBeenCalledTimes(3);
    });

    it.each([
      ['a value', () => 'a', ['a']],
      ['a Promise', async () => 'a', ['a']],
      [
        'an async iterable',
        async function* () {
          yield* ['a', 'b'];
        },
        ['a', 'b'],
      ],
    ])('takes %s from its fallback', async (_, fallback, expected) => {
      const { read } = await start({ fallback });
      const source = async function* () {
        yield Promise.reject('down');
      };
      expect((await settle(all(read(source)))).value).toEqual(expected);
    });
  });

  it('keeps its later requests under its own idempotent: true', async () => {
    const { read, retry } = await start({ idempotent: true });
    const { url } = await callee();
    const search = async function* () {
      for (const page of [1, 2])
        yield (await fetch(`${url}?page=${page}`, { method: 'POST' })).status;
    };
    const report = failing('down');
    expect(await retry.execute(() => all(read(search)).then(report), { backoff: 0 })).toBe('ok');
  });

  const json =
    (type: string, body: string): Answer =>
    (response) =>
      response.writeHead(200, { 'content-type': type }).end(body);

  it("carries a model's streamed answer past a 429", async () => {
    const { read } = await start();
    const events = 'data: {"id":"a"}\n\ndata: {"id":"b"}\n\ndata: [DONE]\n\n';
    const { url } = await callee(inTurn(status(429), json('text/event-stream', events)));
    const openai = new OpenAI({ apiKey: 'x', baseURL: url, maxRetries: 0 });
    const answer = read(async function* () {
      yield* await openai.chat.completions.create({ model: 'm', messages: [], stream: true });
    });
    expect(await all(answer)).toEqual([{ id: 'a' }, { id: 'b' }]);
  });

  it("carries an SDK's paged listing, which is a promise too, past a 503", async () => {
    const { read } = await start();
    const page = json('application/json', '{"data":[{"id":"a"},{"id":"b"}]}');
    const { url, received } = await callee(inTurn(status(503), page));
    const openai = new OpenAI({ apiKey: 'x', baseURL: url, maxRetries: 0 });
    expect(await all(read(() => openai.models.list()))).toEqual([{ id: 'a' }, { id: 'b' }]);
    expect(received).toHaveLength(2);
  });
});

it('a silent Node stream is destroyed when its attempt times out, which frees its slot', async () => {
  const made: PassThrough[] = [];
  @Injectable()
  class Rows {
    @Retryable({ attemptTimeout: 500, backoff: 0, bulkhead: { maxConcurrent: 1, maxQueue: 1 } })
    read(): AsyncIterable<unknown> {
      const stream = new PassThrough({ objectMode: true });
      return made.push(stream) > 1 ? stream.end('row') : stream;
    }
  }
  const { app } = await boot({ providers: [Rows] });
  expect([await all(app.get(Rows).read()), made[0].destroyed]).toEqual([['row'], true]);
});
