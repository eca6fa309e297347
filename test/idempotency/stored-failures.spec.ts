import {
  Controller,
  HttpException,
  NotFoundException,
  NotImplementedException,
  Post,
  Res,
  UnauthorizedException,
  UseFilters,
} from '@nestjs/common';
import axios from 'axios';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { RetryModule } from 'nestjs-retryable';
import { Idempotent } from 'nestjs-retryable/idempotency';
import { createGate, serve, type Platform } from './apps.js';

let runs: number;
let work: (response?: any) => unknown;
beforeEach(() => void (runs = 0));
const run = async (response?: unknown) => (runs++, work(response));
const fail = (error: unknown) => () => Promise.reject(error);

/** Answers with the status that the path names. */
const dependency = createServer(({ url }, response) => response.writeHead(+url!.slice(1)).end());
const answering = (status: number) =>
  `http://127.0.0.1:${(dependency.address() as AddressInfo).port}/${status}`;
const get = (status: number) => axios.get(answering(status), { proxy: false });
beforeAll(() => once(dependency.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => dependency.close().closeAllConnections());

const asConflict = { catch: (_error, host) => host.getArgByIndex(1).status(409).send('Taken') };

@Controller()
class Orders {
  @Post('passthrough')
  @Idempotent()
  passthrough(@Res({ passthrough: true }) response) {
    return run(response);
  }

  @Post('manual')
  @Idempotent()
  manual(@Res() response) {
    return run(response);
  }

  @Post('plain')
  @Idempotent()
  plain() {
    return run();
  }

  @Post('filtered')
  @Idempotent()
  @UseFilters(asConflict)
  filtered() {
    return run();
  }

  @Post('keyed')
  @Idempotent({ key: () => 'a' })
  keyed(@Res({ passthrough: true }) response) {
    return run(response);
  }
}

const sets = (status: number) => (response) => (response.status(status), { ok: false });
const after404 = () => fetch(answering(404)).then(fail(new Error('The cache is warming up')));

describe.each<Platform>(['express', 'fastify'])('on %s', (platform) => {
  const orders = (prepare?) =>
    serve(platform, { imports: [RetryModule.forRoot()], controllers: [Orders] }, {}, prepare);

  describe.each<[string, string, typeof work, number]>([
    ['a 503 that the handler sets', '/passthrough', sets(503), 503],
    ['a 429 that the handler sets', '/passthrough', sets(429), 429],
    ['a 503 that a keyed handler sets', '/keyed', sets(503), 503],
    [
      'a 503 that the handler sends',
      '/manual',
      (response) => void response.status(503).send(),
      503,
    ],
    ["a dependency's 401", '/plain', () => get(401), 500],
    ["a dependency's 404", '/plain', () => get(404), 500],
    ["a dependency's 401 in a keyed method", '/keyed', () => get(401), 500],
    ['an error after a handled 404', '/plain', after404, 500],
    ['an error after a handled 404 in a keyed method', '/keyed', after404, 500],
    ['a bug', '/plain', fail(new TypeError('x is not a function')), 500],
    ['a 501 in a keyed method', '/keyed', fail(new NotImplementedException()), 501],
  ])('%s', (_name, path, failure, status) => {
    it('frees the key, unless it follows a write', async () => {
      const { post, postUntilDone } = await orders();
      work = failure;
      expect((await post(path)).status).toBe(status);
      work = (response) => fetch(answering(200), { method: 'POST' }).then(() => failure(response));
      expect([(await postUntilDone(path)).status, runs]).toEqual([status, 2]);
      expect((await postUntilDone(path)).status).toBeGreaterThanOrEqual(400);
      expect(runs).toBe(2);
    });
  });

  it.each<[string, string, typeof work, number]>([
    ['a 404 that the handler sets', '/passthrough', sets(404), 404],
    ["the method's own 401", '/keyed', fail(new UnauthorizedException()), 401],
    [
      'a 404 after a handled one',
      '/plain',
      () => get(404).catch(fail(new NotFoundException())),
      404,
    ],
    ['a 402', '/plain', fail(new HttpException('Declined', 402)), 402],
    ["a filter's 409", '/filtered', fail(new RangeError('Taken')), 409],
  ])('stores %s', async (_name, path, failure, status) => {
    const { post } = await orders();
    work = failure;
    expect([(await post(path)).status, (await post(path)).status, runs]).toEqual([
      status,
      status,
      1,
    ]);
  });

  it('frees the key of a keyed method that returns a failed Response', async () => {
    const method = (await orders()).app.get(Orders);
    work = () => fetch(answering(503));
    await method.keyed(undefined);
    work = () => 'done';
    expect(await method.keyed(undefined)).toBe('done');
  });

  it.each<[string, typeof work, number]>([
    ['/passthrough', () => 'done', 1],
    ['/manual', () => 'done', 1],
    ['/keyed', () => 'done', 1],
    ['/plain', fail(new TypeError('x is not a function')), 2],
  ])("judges %s by its own end, not by timeout middleware's 503", async (path, end, expected) => {
    const gate = createGate();
    const { post, postUntilDone } = await orders((app) =>
      app.use((_request, response, next) => {
        if (runs === 0) void gate.reached.then(() => response.writeHead(503).end());
        next();
      }),
    );
    work = () => gate.pass().then(end);
    expect((await post(path)).status).toBe(503);
    gate.open();
    await postUntilDone(path);
    expect(runs).toBe(expected);
  });
});
