import fastifyCompress from '@fastify/compress';
import {
  BadRequestException,
  Body,
  Catch,
  ClassSerializerInterceptor,
  Controller,
  Header,
  HttpCode,
  NotFoundException,
  Post,
  Redirect,
  Req,
  Res,
  ServiceUnavailableException,
  StreamableFile,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  UseInterceptors,
  RequestTimeoutException,
} from '@nestjs/common';
import { FileInterceptor } from '@nestjs/platform-express';
import { Exclude } from 'class-transformer';
import compression from 'compression';
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Readable } from 'node:stream';
import { Retryable, RetryContext, RetryModule, RetryService } from 'nestjs-retryable';
import { Idempotent, MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { defer, firstValueFrom, from, map, mergeMap, raceWith, retry, throwError } from 'rxjs';
import { clientOf, down, NOTE, serve as serveRpc, tcp } from '../instrument/rpc/services.js';
import { closeAfterTest } from '../support/apps.js';
import { createGate, FaultyStore, logged, serve, type Platform } from './apps.js';

let runs: number;
let work: (response?: any) => unknown;
let gate: ReturnType<typeof createGate>;
let giveUp: ReturnType<typeof createGate>;

beforeEach(() => {
  runs = 0;
  work = () => ({ run: runs });
  gate = createGate();
  giveUp = createGate();
});

async function run(response?: unknown) {
  runs++;
  return work(response);
}

const fail = (error: unknown) => () => Promise.reject(error);
const held = (value: unknown) => () => gate.pass().then(() => value);

/** A service that answers every request with 500. */
async function startBrokenService() {
  const server = createServer((_request, response) => response.writeHead(500).end());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  closeAfterTest({ close: async () => server.close().closeAllConnections() });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

class User {
  name = 'Ann';
  @Exclude() password = 'hunter2';
}

class Declined extends BadRequestException {}

@Catch(Declined)
class HideDetails {
  catch(_error, host) {
    host
      .switchToHttp()
      .getResponse()
      .status(402)
      .header('x-reason', 'declined')
      .send({ paid: false });
  }
}

const envelope = {
  intercept: (_context, next) => next.handle().pipe(map((data) => ({ data, at: Math.random() }))),
};
const timeLimit = {
  intercept: (_context, next) =>
    next
      .handle()
      .pipe(
        raceWith(
          from(giveUp.pass()).pipe(mergeMap(() => throwError(() => new RequestTimeoutException()))),
        ),
      ),
};
const guard = {
  canActivate(context) {
    if (context.switchToHttp().getRequest().headers['x-revoked']) throw new UnauthorizedException();
    return true;
  },
};
const onlyNewNames = {
  transform(body) {
    if (!body.name || runs > 0) throw new BadRequestException('The name is missing or taken');
    return body;
  },
};

@Controller()
class Orders {
  @Post(['orders', 'orders/:id'])
  @Idempotent()
  @UseGuards(guard)
  create() {
    return run();
  }

  @Idempotent()
  @Post('refunds')
  refund() {
    return run();
  }

  @Post('optional')
  @Idempotent({ required: 'false' })
  optional() {
    return run();
  }

  @Post('headers')
  @Idempotent()
  @Header('x-fixed', 'yes')
  headers(@Res({ passthrough: true }) response) {
    return run(response);
  }

  @Post('empty')
  @Idempotent()
  @HttpCode(204)
  empty() {
    return run();
  }

  @Post('redirect')
  @Idempotent()
  @Redirect('/default', 303)
  redirect() {
    return run();
  }

  @Post('manual')
  @Idempotent()
  manual(@Res() response) {
    return run(response);
  }

  @Post('observable')
  @Idempotent()
  observable() {
    return defer(run);
  }

  @Post('shaped')
  @UseInterceptors(ClassSerializerInterceptor)
  @Idempotent()
  @UseFilters(HideDetails)
  shaped() {
    return run();
  }

  @Post('limited')
  @UseInterceptors(timeLimit, ClassSerializerInterceptor)
  @Idempotent({ classes: [User] })
  limited() {
    return run();
  }

  @Post('limited-filtered')
  @UseInterceptors(timeLimit)
  @UseFilters(HideDetails)
  @Idempotent()
  limitedFiltered() {
    return run();
  }

  @Post('limited-listed')
  @UseInterceptors(timeLimit)
  @UseFilters(HideDetails)
  @Idempotent({ classes: [Declined] })
  limitedListed() {
    return run();
  }

  @Post('webhook')
  @Idempotent({ key: (_request, event) => event.id })
  webhook(@Req() _request, @Body() _event) {
    return run();
  }

  @Post('resubscribed')
  @Idempotent()
  @UseInterceptors({ intercept: (_context, next) => next.handle().pipe(retry(2)) })
  resubscribed() {
    return run();
  }

  @Post('validated')
  @Idempotent()
  validated(@Body(onlyNewNames) _body) {
    return run();
  }

  @Post('retried')
  @Retryable({ backoff: 0 })
  @Idempotent()
  retried() {
    return run();
  }

  @Post('retryable-above')
  @Retryable({ maxAttempts: 1, attemptTimeout: 30 })
  @Idempotent()
  retryableAbove() {
    return run();
  }

  @Post('retryable-below')
  @Idempotent()
  @Retryable({ maxAttempts: 1, attemptTimeout: 30 })
  retryableBelow() {
    return run();
  }
}

describe.each<Platform>(['express', 'fastify'])('an @Idempotent route on %s', (platform) => {
  const orders = (options = {}, prepare?) =>
    serve(platform, { imports: [RetryModule.forRoot()], controllers: [Orders] }, options, prepare);

  describe('keys', () => {
    it('refuses a missing or malformed key', async () => {
      const { post } = await orders();
      expect((await post('/orders', { key: null })).json()).toMatchObject({
        statusCode: 400,
        reason: 'keyMissing',
      });
      for (const key of ['', '""', '"open', '"a"b"', '"\\n"', 'é', 'a\tb', 'x'.repeat(256)]) {
        expect((await post('/orders', { key })).json()).toMatchObject({
          statusCode: 400,
          reason: 'keyMalformed',
        });
      }
      expect(runs).toBe(0);
    });

    it('takes a quoted key and a bare one as the same', async () => {
      const { post } = await orders();
      for (const [key, quoted] of [
        ['a"b\\', '"a\\"b\\\\"'],
        ['x'.repeat(255), `"${'x'.repeat(255)}"`],
      ]) {
        await post('/orders', { key });
        expect((await post('/orders', { key: quoted })).replayed).toBe(true);
      }
    });

    it('with required: false, just runs a request that has no key', async () => {
      const { post } = await orders();
      for (const key of [null, null, 'k', 'k']) await post('/optional', { key });
      expect(runs).toBe(3);
    });

    it('answers 422 to another URL or body, but not to another order of fields', async () => {
      const { post } = await orders();
      const body = { a: 1, b: { c: [1, 2], d: null } };
      await post('/orders/1', { body });
      expect(
        (await post('/orders/1', { body: '{ "b": {"d":null, "c":[1,2]}, "a":1 }' })).replayed,
      ).toBe(true);
      expect((await post('/orders/2', { body })).status).toBe(422);
      expect((await post('/orders/1?dry=1', { body })).status).toBe(422);
      expect((await post('/orders/1', { body: { ...body, a: '1' } })).status).toBe(422);
      expect(runs).toBe(1);
    });

    it('refuses a body that is nested too deeply', async () => {
      const { post } = await orders();
      const response = await post('/orders', { body: '['.repeat(20_000) + ']'.repeat(20_000) });
      expect(response.json()).toMatchObject({ statusCode: 400, reason: 'inputTooDeep' });
    });
  });

  describe('callers', () => {
    it("never gives one another's response, whatever their ids and keys hold", async () => {
      const { post } = await orders();
      const parts = ['a', 'a:b', 'b:c', 'c', 'a","b', "'; DROP TABLE t; --"];
      const uses = parts.flatMap((user) => parts.map((key) => ({ user, key })));
      const firsts = await Promise.all(uses.map((use) => post('/orders', use)));
      const seconds = await Promise.all(uses.map((use) => post('/orders', use)));
      expect(new Set(firsts.map(({ text }) => text)).size).toBe(uses.length);
      expect(seconds.map(({ text }) => text)).toEqual(firsts.map(({ text }) => text));
    });

    it("keeps routes apart, and callers together only under 'shared'", async () => {
      const { post } = await orders({ scope: 'shared' });
      await post('/orders');
      expect((await post('/orders', { user: 'bob' })).replayed).toBe(true);
      expect((await post('/refunds')).json()).toEqual({ run: 2 });
    });

    it('fails a request whose scope names nobody', async () => {
      const scopes = [
        undefined,
        null,
        '',
        ' ',
        'undefined',
        { id: 1 },
        '[object Object]',
        NaN,
        true,
      ];
      const { post } = await orders({ scope: async () => scopes.pop() });
      while (scopes.length > 0) expect((await post('/orders')).status).toBe(500);
      expect(runs).toBe(0);
      expect(logged.at(-1)).toContain('scope(request) is undefined');
    });

    it("never gives one the response of another's subdomain", async () => {
      @Controller({ host: ':tenant.shop.test' })
      class Tenants {
        @Post()
        @Idempotent()
        create() {
          return run();
        }
      }
      const { url } = await serve(platform, { controllers: [Tenants] });
      const statuses: number[] = [];
      for (const host of ['a.shop.test', 'a.shop.test', 'b.shop.test']) {
        const headers = { host, 'idempotency-key': 'k', 'x-user': '1' };
        const [response] = await once(request(url, { method: 'POST', headers }).end(), 'response');
        statuses.push(response.resume().statusCode);
      }
      expect([statuses, runs]).toEqual([[201, 201, 422], 1]);
    });

    it('runs guards before a replay', async () => {
      const { post } = await orders();
      await post('/orders');
      expect((await post('/orders', { headers: { 'x-revoked': '1' } })).status).toBe(401);
    });
  });

  describe('duplicates', () => {
    it('answers 409 with Retry-After while the first runs, which @Retryable waits out', async () => {
      const { app, url, post } = await orders();
      work = held('done');
      const first = post('/orders');
      await gate.reached;
      const duplicate = await post('/orders');
      expect(duplicate).toMatchObject({ status: 409, headers: { 'retry-after': '1' } });
      expect(duplicate.headers).not.toHaveProperty('retry-not-allowed');

      const headers = {
        'idempotency-key': 'k',
        'x-user': 'ann',
        'content-type': 'application/json',
      };
      const patient = await app
        .get(RetryService)
        .execute(() => fetch(`${url}/orders`, { method: 'POST', body: '{}', headers }), {
          onRetry: () => (gate.open(), first),
        });
      expect([await patient.text(), runs]).toEqual(['done', 1]);
    });

    it("replays status, body and the handler's headers, but no cookie or header of middleware", async () => {
      let requests = 0;
      const { post } = await orders({}, (app) =>
        app.use((_request, response, next) => {
          response.setHeader('x-request-id', String(++requests));
          response.setHeader('x-internal', 'yes');
          next();
        }),
      );
      work = (response) => {
        response.status(202).header('location', '/orders/7').header('set-cookie', 'session=1');
        response.header('link', ['<a>', '<b>']).removeHeader('x-internal');
        return { text: 'ünï 😀' };
      };
      const first = await post('/headers');
      const second = await post('/headers');
      const { 'set-cookie': cookie, ...rest } = first.headers;
      expect([first.status, first.replayed, cookie]).toEqual([202, false, 'session=1']);
      expect([second.status, second.text, runs]).toEqual([202, first.text, 1]);
      expect(second.headers).toEqual({
        ...rest,
        date: expect.any(String),
        'x-request-id': '2',
        'idempotent-replayed': 'true',
      });
    });

    it.each([
      ['/orders', 'text'],
      ['/orders', '{"looks":"like JSON"}'],
      ['/orders', undefined],
      ['/orders', null],
      ['/orders', 0],
      ['/orders', Buffer.from('bytes')],
      ['/empty', undefined],
      ['/redirect', { url: '/orders/7' }],
      ['/observable', { id: 7 }],
    ])('replays %s that returns %p', async (path, value) => {
      const { post } = await orders();
      work = () => value;
      const { status, text, headers } = await post(path);
      const second = await post(path);
      expect([second.status, second.text, runs]).toEqual([status, text, 1]);
      expect(second.headers).toEqual({
        ...headers,
        date: expect.any(String),
        'idempotent-replayed': 'true',
      });
    });

    it('replays what interceptors made of the result, with nothing that they hid', async () => {
      const { post } = await orders({}, (app) => app.useGlobalInterceptors(envelope));
      work = () => new User();
      const first = await post('/shaped');
      expect(first.json()).toEqual({ data: { name: 'Ann' }, at: expect.any(Number) });
      expect(await post('/shaped')).toMatchObject({ text: first.text, replayed: true });
    });

    it('replays even through an interceptor that fails on the stored body', async () => {
      const toDto = {
        intercept: (_context, next) => next.handle().pipe(map((order: any) => order.toDto())),
      };
      const { post } = await orders({}, (app) => app.useGlobalInterceptors(toDto));
      work = () => ({ cost: 'secret', toDto: () => ({ id: 7 }) });
      await post('/orders');
      expect(await post('/orders')).toMatchObject({
        status: 201,
        text: '{"id":7}',
        replayed: true,
      });
    });

    it('replays what an exception filter made of the error', async () => {
      const { post } = await orders();
      work = fail(new Declined('card 4242 is stolen'));
      await post('/shaped');
      expect(await post('/shaped')).toMatchObject({
        status: 402,
        text: '{"paid":false}',
        headers: { 'x-reason': 'declined' },
      });
      expect(runs).toBe(1);
    });

    it('knows a duplicate by the option key, though the handler takes the request', async () => {
      const { post } = await orders();
      const deliver = () => post('/webhook', { key: null, body: { id: 'evt_1' } });
      expect([(await deliver()).text, (await deliver()).text]).toEqual(['{"run":1}', '{"run":1}']);
    });

    it('compresses each replay as its own client asks', async () => {
      const { post } = await orders({}, (app) =>
        platform === 'express' ? app.use(compression()) : app.register(fastifyCompress),
      );
      work = () => ({ text: 'x'.repeat(5000) });
      const answers: unknown[] = [];
      for (const encoding of ['gzip', 'identity', 'gzip']) {
        const { headers, json } = await post('/orders', {
          headers: { 'accept-encoding': encoding },
        });
        answers.push([headers['content-encoding'], json().text.length, runs]);
      }
      expect(answers).toEqual([
        ['gzip', 5000, 1],
        [undefined, 5000, 1],
        ['gzip', 5000, 1],
      ]);
    });

    it.each<[string, string, typeof work]>([
      ['a stream', '/orders', () => new StreamableFile(Readable.from(['data']))],
      ['@Res()', '/manual', (response) => void response.send('data')],
      [
        '@Res() that is sent later',
        '/manual',
        (response) => void setImmediate(() => response.send('data')),
      ],
      ['over 1 MB', '/orders', () => 'data'.repeat(262_145)],
    ])('answers 410 after a result that cannot be stored: %s', async (_name, path, result) => {
      const { post, postUntilDone } = await orders();
      work = result;
      expect((await post(path)).text.slice(0, 4)).toBe('data');
      expect((await postUntilDone(path)).json()).toMatchObject({
        statusCode: 410,
        reason: 'resultNotStored',
      });
      expect(runs).toBe(1);
    });
  });

  describe('errors', () => {
    it.each(['/orders', '/manual', '/resubscribed', '/retried'])(
      'replays a permanent error of %s',
      async (path) => {
        const { post } = await orders();
        work = fail(new NotFoundException('No such order'));
        const { text } = await post(path);
        expect(await post(path)).toMatchObject({ status: 404, text, replayed: true });
        expect(runs).toBe(1);
      },
    );

    it.each([new ServiceUnavailableException(), new Error('unknown')])(
      'runs again after %p',
      async (error) => {
        const { post } = await orders();
        work = fail(error);
        expect((await post('/orders')).status).toBeGreaterThanOrEqual(500);
        work = () => 'done';
        expect(await post('/orders')).toMatchObject({ status: 201, text: 'done', replayed: false });
      },
    );

    it('stores a retryable error that follows an unsafe write, and flags its replay', async () => {
      const [{ post }, url] = await Promise.all([orders(), startBrokenService()]);
      work = () => fetch(url, { method: 'POST' }).then(fail(new ServiceUnavailableException()));
      for (const replayed of [false, true]) {
        expect(await post('/orders')).toMatchObject({
          status: 503,
          headers: { 'retry-not-allowed': 'true' },
          replayed,
        });
      }
      expect(runs).toBe(1);
    });

    it("runs again after a write that carried the record's key", async () => {
      const [{ post }, url] = await Promise.all([orders(), startBrokenService()]);
      work = () => {
        const headers = { 'idempotency-key': RetryContext.current()!.idempotencyKey };
        return fetch(url, { method: 'POST', headers }).then(
          fail(new ServiceUnavailableException()),
        );
      };
      await post('/orders');
      expect([(await post('/orders')).replayed, runs]).toEqual([false, 2]);
    });

    it('claims no key for a request that a pipe refuses, and replays before pipes run', async () => {
      const { post } = await orders();
      expect((await post('/validated')).status).toBe(400);
      expect((await post('/validated', { body: { name: 'Ann' } })).status).toBe(201);
      expect(await post('/validated', { body: { name: 'Ann' } })).toMatchObject({
        status: 201,
        replayed: true,
      });
    });

    it('gives a second run the same idempotencyKey, and another caller a different one', async () => {
      const { post } = await orders();
      const keys: string[] = [];
      work = () => {
        keys.push(RetryContext.current()!.idempotencyKey);
        throw new ServiceUnavailableException();
      };
      for (const user of ['ann', 'ann', 'bob']) await post('/orders', { user });
      expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 2]);
    });
  });

  describe('a caller that gives up', () => {
    it.each(['/orders', '/observable'])('finds the result of %s on its retry', async (path) => {
      const { app, url, post, postUntilDone } = await orders();
      work = async () => {
        const { signal } = RetryContext.current()!;
        await gate.pass();
        return { aborted: signal.aborted };
      };
      const closed = new Promise((resolve) =>
        app.getHttpServer().once('connection', (socket) => socket.on('close', resolve)),
      );
      const headers = {
        'idempotency-key': 'k',
        'x-user': 'ann',
        'content-type': 'application/json',
      };
      const first = request(url + path, { method: 'POST', headers })
        .on('error', () => {})
        .end('{}');
      await gate.reached;
      first.destroy();
      await closed;
      expect((await post(path)).status).toBe(409);
      gate.open();
      expect(await postUntilDone(path)).toMatchObject({
        status: 201,
        text: '{"aborted":false}',
        replayed: true,
      });
      expect(runs).toBe(1);
    });

    it("does not stop the method's own requests with its deadline", async () => {
      const [{ post, postUntilDone }, url] = await Promise.all([orders(), startBrokenService()]);
      work = async () => {
        await new Promise((resolve) => setTimeout(resolve, 60));
        return {
          downstream: (await fetch(url)).status,
          remainingMs: RetryContext.current()!.remainingMs,
        };
      };
      await post('/orders', { headers: { 'retry-deadline-ms': '30' } });
      expect([(await postUntilDone('/orders')).text, runs]).toEqual(['{"downstream":500}', 1]);
    });

    it('finds the result, shaped as usual, after a timeout interceptor answered for it', async () => {
      const { post, postUntilDone } = await orders();
      work = held(new User());
      const first = post('/limited');
      await gate.reached;
      giveUp.open();
      expect((await first).status).toBe(408);
      giveUp = createGate();
      expect((await post('/limited')).status).toBe(409);
      gate.open();
      expect(await postUntilDone('/limited')).toMatchObject({
        status: 201,
        text: '{"name":"Ann"}',
        replayed: true,
      });
      expect(runs).toBe(1);
    });

    it('finds the result after timeout middleware answered for it', async () => {
      const { post, postUntilDone } = await orders({}, (app) =>
        app.use((_request, response, next) => {
          if (runs === 0) void gate.reached.then(() => response.writeHead(503).end());
          next();
        }),
      );
      work = held({ id: 7 });
      expect((await post('/orders')).status).toBe(503);
      gate.open();
      expect(await postUntilDone('/orders')).toMatchObject({ status: 201, text: '{"id":7}' });
      expect(runs).toBe(1);
    });

    it.each([
      ['/limited-listed', new Declined('card 4242 is stolen'), 402],
      ['/limited-filtered', new Declined('card 4242 is stolen'), 410],
      ['/limited-filtered', new NotFoundException(), 404],
    ])(
      'is never shown a late error that a filter would hide: %s, %p',
      async (path, error, status) => {
        const { post, postUntilDone } = await orders();
        work = () => gate.pass().then(fail(error));
        const first = post(path);
        await gate.reached;
        giveUp.open();
        await first;
        giveUp = createGate();
        gate.open();
        const second = await postUntilDone(path);
        expect([second.status, second.text.includes('4242'), runs]).toEqual([status, false, 1]);
      },
    );
  });

  describe.each(['/retryable-above', '/retryable-below'])('with @Retryable: %s', (path) => {
    it("gives a second run the record's idempotencyKey", async () => {
      const { post } = await orders();
      const keys: string[] = [];
      work = () => {
        keys.push(RetryContext.current()!.idempotencyKey);
        throw new ServiceUnavailableException();
      };
      for (const key of ['a', 'a', 'b']) await post(path, { key });
      expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 2]);
    });

    it('holds the key while an attempt that timed out runs on, and stores its result', async () => {
      const { post, postUntilDone } = await orders();
      work = held('late');
      expect([(await post(path)).status, (await post(path)).status]).toEqual([504, 409]);
      gate.open();
      expect([(await postUntilDone(path)).text, runs]).toEqual(['late', 1]);
    });
  });

  describe('a failing store', () => {
    it.each(['down', 'frozen'] as const)(
      'that is %s gives 503, and the method does not run',
      async (mode) => {
        const store = Object.assign(new FaultyStore(), { mode });
        const { post } = await orders({ store, storeTimeout: 50 });
        expect(await post('/orders')).toMatchObject({
          status: 503,
          headers: { 'retry-after': '1' },
        });
        expect(runs).toBe(0);
        store.thaw();
        expect((await post('/orders')).status).toBe(201);
      },
    );

    it.each(['down', 'frozen'] as const)(
      'that is %s after the method ran costs nobody the result',
      async (mode) => {
        const store = new FaultyStore();
        const { post, postUntilDone } = await orders({ store, storeTimeout: 50 });
        work = () => ((store.mode = mode), 'done');
        expect((await post('/orders')).text).toBe('done');
        store.thaw();
        expect(await postUntilDone('/orders')).toMatchObject({ text: 'done', replayed: true });
      },
    );

    it('that is full refuses new keys and keeps the old', async () => {
      const { post } = await orders({ store: new MemoryIdempotencyStore({ maxBytes: 1 }) });
      await post('/orders');
      expect((await post('/orders', { key: 'new' })).status).toBe(503);
      expect((await post('/orders')).replayed).toBe(true);
      expect(logged).toEqual([expect.stringContaining('Raise maxBytes')]);
    });
  });
});

it.each<Platform>(['express', 'fastify'])(
  'sends the first response whole on %s when another is begun while it waits for the store',
  async (platform) => {
    @Catch()
    class SendsTwice {
      catch(_error, host) {
        const reply = host.switchToHttp().getResponse();
        reply.status(404).send('first');
        reply.status(503).header('x-late', 'yes').send('2nd');
      }
    }
    const { post } = await serve(platform, { controllers: [Orders] }, {}, (app) =>
      app.useGlobalFilters(new SendsTwice()),
    );
    work = fail(new NotFoundException());
    for (const replayed of [false, true]) {
      const response = await post('/orders');
      expect(response).toMatchObject({ status: 404, text: 'first', replayed });
      expect(response.headers).not.toHaveProperty('x-late');
    }
  },
);

it('stores the error of an RPC whose flagged reply may stand for a write', async () => {
  let downstreamRuns = 0;
  const downstream = await serveRpc(tcp, () =>
    downstream.retry.execute(() => (downstreamRuns++, down()), { idempotent: false }),
  );
  const client = clientOf(tcp.options(downstream.port));
  const { post } = await serve('express', {
    imports: [RetryModule.forRoot()],
    controllers: [Orders],
  });
  work = () => firstValueFrom(client.send('run', NOTE));
  expect((await post('/orders')).status).toBe(500);
  expect([(await post('/orders')).replayed, downstreamRuns]).toEqual([true, 1]);
});

it('tells uploads apart by their fields and files, whatever the order of the decorators', async () => {
  @Controller()
  class Uploads {
    @Post()
    @UseInterceptors(FileInterceptor('file'))
    @Idempotent()
    upload() {
      return run();
    }
  }
  const { post } = await serve('express', { controllers: [Uploads] });
  const upload = (title: string, content: string) => {
    const body = new FormData();
    body.set('title', title);
    body.set('file', new Blob([content]), 'a.txt');
    return post('/', { body });
  };
  await upload('title', 'one');
  expect((await upload('title', 'one')).replayed).toBe(true);
  expect((await upload('title', 'two')).status).toBe(422);
  expect((await upload('other', 'one')).status).toBe(422);
});
