import { AsyncResource } from 'node:async_hooks';
import { once } from 'node:events';
import { connect } from 'node:net';
import { jest } from '@jest/globals';
import {
  All,
  Catch,
  Controller,
  Get,
  Logger,
  NotFoundException,
  Res,
  type ArgumentsHost,
} from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import {
  Backoff,
  CircuitOpenError,
  RetryContext,
  RetryMetricsService,
  RetryService,
  type ExecuteOptions,
} from 'nestjs-retryable';
import { never, sleep } from '../../support/fake-time.js';
import { platforms, serve, until, type AppPlan } from './http-app.js';

const FLAG = 'retry-not-allowed';

type Handler = (retry: RetryService, response: any) => unknown;

/** Serves `handle` at `/`, and at `/raw` where it must answer by itself. */
async function route(plan: AppPlan, handle: Handler) {
  @Controller()
  class Route {
    constructor(private readonly retry: RetryService) {}

    @All()
    managed() {
      return handle(this.retry, undefined);
    }

    @Get('raw')
    async raw(@Res() response: any) {
      await handle(this.retry, response.raw ?? response);
    }
  }
  const served = await serve({ ...plan, controllers: [Route] });
  return { ...served, counts: () => served.app.get(RetryMetricsService).get('work') };
}

const fail = (retry: RetryService, options: ExecuteOptions = {}) =>
  retry.execute(() => Promise.reject(new Error('down')), { name: 'work', backoff: 0, ...options });

async function answerOf(url: string, headers = {}) {
  const response = await fetch(url, { headers });
  await response.arrayBuffer();
  return [response.status, response.headers.get(FLAG), response.headers.get('retry-after')];
}

function send(port: number, ...requests: string[]) {
  const socket = connect(port, '127.0.0.1');
  socket.write(requests.map((line) => `${line} HTTP/1.1\r\nhost: test\r\n\r\n`).join(''));
  return socket;
}

afterEach(() => jest.restoreAllMocks());

describe.each(platforms)('on %s', (platform) => {
  it.each<[string, string, Handler, unknown[]]>([
    ['an uncaught failure', '/', (retry) => fail(retry), [500, 'true', null]],
    [
      'another error thrown in its place',
      '/',
      (retry) => fail(retry).catch(() => Promise.reject(new NotFoundException())),
      [404, 'true', null],
    ],
    [
      'a status written by hand',
      '/raw',
      (retry, raw) => fail(retry).catch(() => raw.writeHead(502, { 'x-own': '1' }).end()),
      [502, 'true', null],
    ],
    [
      'a status that is only implied',
      '/raw',
      (retry, raw) => fail(retry).catch(() => Object.assign(raw, { statusCode: 400 }).end('no')),
      [400, 'true', null],
    ],
    ['a success after a failure', '/', (retry) => fail(retry).catch(() => 'ok'), [200, null, null]],
    [
      'a failure on one attempt',
      '/',
      (retry) => fail(retry, { maxAttempts: 1 }),
      [500, null, null],
    ],
    [
      'an error after a fallback',
      '/',
      (retry) => fail(retry, { fallback: () => 1 }).then(() => Promise.reject(new Error('own'))),
      [500, null, null],
    ],
    [
      'an error after an unsafe write',
      '/',
      (retry) => retry.execute(() => 1, { idempotent: false }).then(() => Promise.reject('own')),
      [500, 'true', null],
    ],
    [
      'a timeout',
      '/',
      (retry) => retry.execute(never, { attemptTimeout: 5, backoff: 0 }),
      [504, 'true', null],
    ],
  ])('marks the answer to %s', async (_, path, handle, expected) => {
    const { url } = await route({ platform }, handle);

    expect(await answerOf(url + path)).toEqual(expected);
  });

  it('answers refusals with 503 and Retry-After, and logs no stack trace', async () => {
    const error = jest.spyOn(Logger.prototype, 'error');
    const rateLimit = { limit: 1, per: '1h' };
    const { url } = await route({ platform }, (retry) =>
      retry.execute(() => 'ok', { name: 'work', rateLimit }),
    );

    expect(await answerOf(url)).toEqual([200, null, null]);
    const [status, flag, retryAfter] = await answerOf(url);
    const body = await (await fetch(url)).json();

    expect([status, flag]).toEqual([503, 'true']);
    expect(Math.ceil(Number(retryAfter) / 60)).toBe(60);
    expect(body).toEqual({ statusCode: 503, message: 'The rate limit is reached' });
    expect(error).not.toHaveBeenCalled();
  });

  it("lets the app's own filter have the error, and keeps its Retry-After", async () => {
    @Catch()
    class Filter {
      async catch(error: unknown, host: ArgumentsHost) {
        await sleep(1);
        const status = error instanceof CircuitOpenError ? 503 : 500;
        host.switchToHttp().getResponse().status(status).header('retry-after', '7').send();
      }
    }
    const providers = [{ provide: APP_FILTER, useClass: Filter }];
    const { app, url } = await route({ platform, providers }, (retry) =>
      fail(retry, { dependency: 'orders' }),
    );
    expect(await answerOf(url)).toEqual([500, 'true', '7']);
    app.get(RetryService).forceOpen('orders');

    expect(await answerOf(url)).toEqual([503, 'true', '7']);
  });

  it("answers 504 at the service's own deadline", async () => {
    const options = { propagation: { deadline: 20 } };
    const { url } = await route({ platform, options }, (retry) => retry.execute(never));

    expect(await answerOf(url)).toEqual([504, null, null]);
  });

  it('binds nothing once the headers are sent', async () => {
    const { url } = await route({ platform }, (_, raw) => {
      const before = RetryContext.current()?.retryAllowed;
      raw.flushHeaders();
      raw.end(`${before}, then ${typeof RetryContext.current()}`);
    });

    const response = await fetch(`${url}/raw`, { headers: { [FLAG]: 'true' } });

    expect(await response.text()).toBe('false, then undefined');
  });

  it('ends the waits of a GET whose client has gone, also in a pipeline', async () => {
    const { port, counts } = await route({ platform }, (retry) => fail(retry, { backoff: '1h' }));
    const socket = send(port, 'GET /', 'HEAD /', 'GET /');
    await until(() => counts().attempts === 3);

    socket.destroy();

    await until(() => counts().inFlight === 0);
    expect(counts()).toMatchObject({ attempts: 3, stopped: { cancelled: 3 } });
  });

  it('goes on with a POST whose client has gone, and frees its leftovers when it is done', async () => {
    let closed: Promise<unknown> | undefined;
    let leftover: unknown = 'not yet';
    const { port, counts } = await route(
      {
        platform,
        options: { propagation: { deadline: '1h' } },
        prepare: (app) =>
          app.getHttpServer().on('connection', (socket) => (closed = once(socket, 'close'))),
      },
      async (retry) => {
        await retry.execute(() => closed, { name: 'arrived' });
        await fail(retry, { backoff: Backoff.fixed(5) }).catch(() => {});
        setTimeout(() => (leftover = RetryContext.current()), 5);
      },
    );

    send(port, 'POST /').end().resume();

    await until(() => leftover !== 'not yet');
    expect(counts()).toMatchObject({ attempts: 3, stopped: { exhausted: 1 } });
    expect(leftover).toBeUndefined();
  });

  it.each<[string, AppPlan['options'], Handler, boolean]>([
    ['no deadline', {}, (retry) => retry.execute(never), false],
    ['a distant deadline', { propagation: { deadline: '1h' } }, never, false],
    [
      'a call to end at its deadline',
      { propagation: { deadline: '1h' } },
      (retry) => retry.execute(never),
      true,
    ],
  ])(
    'reviews a request that neither side finishes, and that has %s',
    async (_, options, handle, kept) => {
      const intervals = jest.spyOn(globalThis, 'setInterval');
      let look: (() => unknown) | undefined;
      const { port } = await route({ platform, options }, (retry) => {
        look = AsyncResource.bind(() => RetryContext.current());
        return handle(retry, undefined);
      });
      const socket = send(port, 'GET /');
      await until(() => look);
      socket.destroy();
      const patience = () => intervals.mock.calls.find(([, ms]) => ms === 60_000)?.[0];
      await until(patience);
      expect(look!()).toBeDefined();

      (patience() as () => void)();

      expect(look!() !== undefined).toBe(kept);
    },
  );

  it('leaves no timer behind for a request that is never answered', async () => {
    const timers = jest.spyOn(globalThis, 'setTimeout');
    const cleared = jest.spyOn(globalThis, 'clearTimeout');
    let arrived = false;
    const options = { propagation: { deadline: '1h' } };
    const { app, port } = await route({ platform, options }, () => ((arrived = true), never()));
    send(port, 'POST /').on('error', () => {});
    await until(() => arrived);
    const index = timers.mock.calls.findIndex(([, ms]) => ms! > 3_000_000);
    const timer = timers.mock.results[index].value;

    await app.close();

    await until(() => cleared.mock.calls.some(([each]) => each === timer));
  });
});
