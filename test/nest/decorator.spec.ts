import { jest } from '@jest/globals';
import { Controller, Get, Injectable, Logger, SetMetadata, UseGuards } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { createReadStream } from 'node:fs';
import { IncomingMessage, ServerResponse } from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import { CircuitOpenError, Retryable, RetryContext, RetryModule } from 'nestjs-retryable';
import {
  concat,
  defer,
  EMPTY,
  firstValueFrom,
  from,
  interval,
  lastValueFrom,
  NEVER,
  Observable,
  of,
  range,
  take,
  tap,
  throwError,
  toArray,
} from 'rxjs';
import { boot, closeAfterTest } from '../support/apps.js';
import { broken, failing } from '../support/entry-points.js';
import { advance, never, settle, sleep, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

const defaults = { backoff: 10 };

async function provide<T>(type: new () => T) {
  const booted = await boot({ providers: [type] }, { defaults });
  return { ...booted, subject: booted.app.get(type) };
}

describe('a decorated method', () => {
  it('keeps this and arguments, in self-calls, hooks and a fallback named by string', async () => {
    @Injectable()
    class Catalog {
      seen: unknown[] = [];
      price(sku: string) {
        return this.fetch(sku, 2);
      }
      @Retryable({
        fallback: 'cached',
        onRetry() {
          this.seen.push('retry');
        },
      })
      private async fetch(sku: string, quantity: number): Promise<unknown> {
        this.seen.push([sku, quantity]);
        throw 'down';
      }
      cached(...args: unknown[]) {
        return [this.seen.length, ...args];
      }
    }
    const { subject } = await provide(Catalog);
    expect((await settle(subject.price('a'))).value).toEqual([5, 'down', 'a', 2]);
    expect(subject.seen).toEqual([['a', 2], 'retry', ['a', 2], 'retry', ['a', 2]]);
  });

  it('keeps its name, length and the metadata of decorators above and below', async () => {
    class Deny {
      canActivate = () => false;
    }
    @Controller()
    class Routes {
      @Retryable()
      @UseGuards(Deny)
      @Get('below')
      async below(_a?: string, _b?: string) {}

      @Get('above')
      @UseGuards(Deny)
      @SetMetadata('role', 'admin')
      @Retryable()
      async above() {}
    }
    jest.useRealTimers();
    const module = await Test.createTestingModule({
      imports: [RetryModule.forRoot()],
      controllers: [Routes],
    }).compile();
    const app = closeAfterTest(module.createNestApplication());
    await app.listen(0, '127.0.0.1');
    for (const path of ['below', 'above']) {
      expect((await fetch(`${await app.getUrl()}/${path}`)).status).toBe(403);
    }
    const { value: below } = Object.getOwnPropertyDescriptor(Routes.prototype, 'below')!;
    expect([below.name, below.length]).toEqual(['below', 2]);
  });

  it("is counted under each subclass's name when it is inherited, and under its class when static", async () => {
    class Client {
      @Retryable()
      async get(work) {
        return work();
      }
      @Retryable()
      static async connect(work) {
        return work();
      }
    }
    @Injectable()
    class Orders extends Client {}
    @Injectable()
    class Users extends Client {}
    const { app, metrics } = await boot({ providers: [Orders, Users] }, { defaults });
    await settle(
      Promise.all([
        app.get(Orders).get(failing('a')),
        app.get(Users).get(failing()),
        Users.connect(failing('a', 'b')),
      ]),
    );
    const attempts = ['Orders.get', 'Users.get', 'Users.connect'].map(
      (name) => metrics.get(name).attempts,
    );
    expect(attempts).toEqual([2, 1, 3]);
  });

  it('shares nothing with a class of the same name', async () => {
    const [first, second] = [1, 2].map((maxConcurrent) => {
      class Client {
        @Retryable({ bulkhead: { maxConcurrent } })
        async get() {}
      }
      return Client;
    });
    const { app, metrics } = await boot({ providers: [first, second] });
    await app.get(second).get();
    expect([metrics.get('Client.get').calls, metrics.get('Client.get#2').calls]).toEqual([0, 1]);
  });
});

describe('an Observable method', () => {
  class Feed {
    @Retryable({ attemptTimeout: 100 })
    read(source: () => Observable<unknown>): Observable<unknown> {
      return source();
    }
    @Retryable({ fallback: (_error, answer) => answer })
    optional(_answer: unknown): Observable<unknown> {
      return throwError(() => 'down');
    }
  }
  const all = (source: Observable<unknown>) => settle(lastValueFrom(source.pipe(toArray())));

  it('is called afresh for each attempt of each subscription, and not before', async () => {
    const { subject } = await provide(Feed);
    const source = jest.fn(() =>
      RetryContext.current()!.attempt < 3 ? throwError(() => 'down') : of(1, 2),
    );
    const stream = subject.read(source);
    expect(source).not.toHaveBeenCalled();
    expect([(await all(stream)).value, (await all(stream)).value]).toEqual([
      [1, 2],
      [1, 2],
    ]);
    expect(source).toHaveBeenCalledTimes(6);
  });

  it('is neither retried nor limited after its first value', async () => {
    const { subject } = await provide(Feed);
    const seen: unknown[] = [];
    const source = () =>
      concat(
        interval(80).pipe(take(3)),
        throwError(() => 'late'),
      );
    expect(await all(subject.read(source).pipe(tap((value) => seen.push(value))))).toEqual({
      error: 'late',
      at: 240,
    });
    expect(seen).toEqual([0, 1, 2]);
  });

  it('succeeds when it completes with no value', async () => {
    const { subject, metrics } = await provide(Feed);
    expect((await all(subject.read(() => EMPTY))).value).toEqual([]);
    expect(metrics.get('Feed.read').successes).toBe(1);
  });

  it('stops a synchronous source when the subscriber has had enough', async () => {
    const { subject } = await provide(Feed);
    const emitted = jest.fn();
    expect(await firstValueFrom(subject.read(() => range(0, 1000).pipe(tap(emitted))))).toBe(0);
    expect(emitted).toHaveBeenCalledTimes(1);
  });

  it.each([
    ['an attempt', NEVER, true],
    ['a wait', throwError(() => 'down'), false],
  ])('is cancelled by unsubscribing during %s', async (_, inner, aborted) => {
    const { subject, metrics } = await provide(Feed);
    const teardown = jest.fn();
    const signals: AbortSignal[] = [];
    const source = () => (
      signals.push(RetryContext.current()!.signal),
      inner.pipe(tap({ finalize: teardown }))
    );
    const subscription = subject.read(source).subscribe();
    await advance(5);
    subscription.unsubscribe();
    await advance(1000);
    expect([signals.map((signal) => signal.aborted), teardown.mock.calls.length]).toEqual([
      [aborted],
      1,
    ]);
    expect(metrics.get('Feed.read')).toMatchObject({ inFlight: 0, stopped: { cancelled: 1 } });
  });

  it('keeps a timed-out attempt from making calls beside its retry', async () => {
    const { subject, retry } = await provide(Feed);
    const write = jest.fn();
    const source = () =>
      defer(async () => {
        await sleep(RetryContext.current()!.attempt === 1 ? 150 : 80);
        return retry.execute(write).catch(() => {});
      });
    await all(subject.read(source));
    expect(write).toHaveBeenCalledTimes(1);
  });

  it.each([
    ['a value', 'a', ['a']],
    ['a Promise', Promise.resolve('a'), ['a']],
    ['an Observable', of('a', 'b'), ['a', 'b']],
  ])('takes %s from its fallback', async (_, answer, expected) => {
    const { subject } = await provide(Feed);
    expect((await all(subject.optional(answer))).value).toEqual(expected);
  });
});

describe('a method with no return type', () => {
  async function undeclared(options = {}) {
    class Plain {
      @Retryable(options)
      run(work) {
        return work();
      }
    }
    return provide(Plain);
  }

  it('runs once for each attempt of its first call, under one key', async () => {
    const { subject, metrics } = await undeclared();
    const keys: string[] = [];
    const work = failing('a', 'b');
    const stream = subject.run(
      () => (keys.push(RetryContext.current()!.idempotencyKey), from(sleep(1).then(work))),
    );
    expect((await settle(lastValueFrom(stream))).value).toBe('ok');
    expect([keys.length, new Set(keys).size]).toEqual([3, 1]);
    expect((await settle(lastValueFrom(stream))).value).toBe('ok');
    expect(metrics.get('Plain.run')).toMatchObject({ calls: 2, attempts: 4, successes: 2 });
  });

  it('holds nothing while its Observable has no subscriber', async () => {
    const { subject, metrics } = await undeclared({
      attemptTimeout: 50,
      bulkhead: { maxConcurrent: 1 },
    });
    const stream = subject.run(() => of('late'));
    await advance(1000);
    expect(metrics.get('Plain.run').calls).toBe(0);
    expect(await lastValueFrom(subject.run(() => of('other')))).toBe('other');
    expect(await lastValueFrom(stream)).toBe('late');
  });

  it('gives a Promise when it returns one', async () => {
    const { subject } = await undeclared({ attemptTimeout: 50 });
    const result = subject.run(() =>
      RetryContext.current()!.attempt < 2 ? never() : Promise.resolve('ok'),
    );
    expect(result).toBeInstanceOf(Promise);
    expect(await settle(result)).toEqual({ value: 'ok', at: 60 });
  });

  it.each([
    ['Promise', (value) => Promise.resolve(value), (result) => result],
    ['Observable', of, lastValueFrom],
  ])('works as a %s when its first call throws at once, or is refused', async (_, wrap, unwrap) => {
    const work = failing('a');
    const throwing = await undeclared();
    expect((await settle(unwrap(throwing.subject.run(() => wrap(work()))))).value).toBe('ok');
    const refused = await undeclared();
    refused.retry.forceOpen('Plain.run');
    expect((await settle(unwrap(refused.subject.run(wrap)))).error).toBeInstanceOf(
      CircuitOpenError,
    );
  });
});

describe('stream arguments', () => {
  class Uploads {
    @Retryable()
    async send(argument: any, use: (argument: any) => unknown, work) {
      await use(argument);
      return work();
    }
  }
  const request = () => new IncomingMessage(new PassThrough() as any);
  const parsed = () => {
    const message = Object.assign(request(), { body: {} });
    message.push('{}');
    message.read();
    return message;
  };
  const read = (stream: Readable) => stream.read();
  const leave = () => {};

  it.each([
    ['a stream that was read', () => Readable.from(['a', 'b']), read, 1],
    [
      'one inside an options object',
      () => ({ body: Readable.from(['a', 'b']) }),
      ({ body }) => read(body),
      1,
    ],
    [
      'a web stream that was read',
      () => new Blob(['a']).stream(),
      (stream) => stream.getReader().read(),
      1,
    ],
    [
      'a Request whose body was read',
      () => new Request('http://localhost', { method: 'PUT', body: 'a' }),
      (r) => r.text(),
      1,
    ],
    ['a generator', () => ['a', 'b'].values(), (values) => values.next(), 1],
    [
      'a response that has sent its headers',
      () => new ServerResponse(request()),
      (response) => response.writeHead(200),
      1,
    ],
    ['a stream that was not read', () => createReadStream(import.meta.filename), leave, 3],
    ['a response that has sent nothing', () => new ServerResponse(request()), leave, 3],
    ['a request that the framework had parsed', parsed, leave, 3],
  ])('with %s', async (_, make: () => any, use, attempts) => {
    jest.useRealTimers();
    jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
    const { app } = await boot({ providers: [Uploads] }, { defaults: { backoff: 0 } });
    const work = broken();
    const argument = make();
    await expect(app.get(Uploads).send(argument, use, work)).rejects.toBe(work.error);
    expect(work.times).toHaveLength(attempts);
    if (argument.path) argument.destroy();
  });
});

describe('RetryService.execute', () => {
  it('hands its function the attempt', async () => {
    const { retry } = await boot({}, { policies: { slow: { attemptTimeout: '2s' } } });
    const seen = await retry.execute((attempt) => JSON.stringify(attempt), 'slow');
    expect(JSON.parse(seen)).toEqual({ attempt: 1, remainingMs: 2000, retryAllowed: true });
  });

  it('does not run under a signal that has aborted', async () => {
    const { retry } = await boot();
    const work = failing();
    await expect(retry.execute(work, { signal: AbortSignal.abort('enough') })).rejects.toBe(
      'enough',
    );
    expect(work.times).toEqual([]);
  });

  it('cancels any number of calls that share a signal', async () => {
    const { retry } = await boot();
    const controller = new AbortController();
    const calls = Array.from({ length: 50 }, () =>
      watch(retry.execute(never, { signal: controller.signal })),
    );
    controller.abort('enough');
    await advance(0);
    expect(new Set(calls.map(({ error }) => error))).toEqual(new Set(['enough']));
  });

  it('lets the event loop turn between retries with no wait', async () => {
    jest.useRealTimers();
    const { retry } = await boot();
    let turned = false;
    setImmediate(() => (turned = true));
    const work = ({ attempt }) => (turned ? attempt : Promise.reject('down'));
    await expect(retry.execute(work, { maxAttempts: 100, backoff: 0 })).resolves.toBeLessThan(10);
  });
});
