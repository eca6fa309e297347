import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import got from 'got';
import { once } from 'node:events';
import http2 from 'node:http2';
import { createRequire } from 'node:module';
import { PassThrough } from 'node:stream';
import { AttemptTimeoutError, RetryContext } from 'nestjs-retryable';
import * as undici from 'undici';
import { closeAll, closeLater, failureOf, listen, selfSigned } from '../../classify/loopback.js';
import { boot } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import { callee, inTurn, ok, redirect, reset, status, toLoopback, until } from './callee.js';
import { read } from './clients.js';
import { start } from './start.js';
import { timeOut } from './time-out.js';

Logger.overrideLogger(false);
afterEach(closeAll);

describe('a dispatcher of the undici package', () => {
  const own = <T extends undici.Dispatcher>(dispatcher: T) => {
    closeLater(() => dispatcher.destroy());
    return dispatcher;
  };
  async function send(dispatcher: undici.Dispatcher, path: string, options: object = {}) {
    const { statusCode, body } = await dispatcher.request({ method: 'POST', path, ...options });
    return read({ ok: statusCode < 400, text: () => body.text() });
  }

  it.each<[string, (origin: string) => () => Promise<unknown>]>([
    ['a Client', (origin) => send.bind(null, own(new undici.Client(origin)), '/')],
    ['a Pool', (origin) => send.bind(null, own(new undici.Pool(origin)), '/')],
    ['an Agent', (origin) => send.bind(null, own(new undici.Agent()), '/', { origin })],
    ['the global one', (origin) => () => send(undici.getGlobalDispatcher(), '/', { origin })],
    [
      'an Agent with interceptors',
      (origin) => {
        const composed = own(new undici.Agent()).compose(undici.interceptors.responseError());
        return () => send(composed, '/', { origin });
      },
    ],
    [
      "an Agent given to undici's fetch",
      (origin) => {
        const dispatcher = own(new undici.Agent());
        return () => undici.fetch(origin, { method: 'POST', dispatcher }).then(read);
      },
    ],
  ])('repeats a POST by %s only if it did not run', async (_, sender) => {
    const { url, received } = await callee(inTurn(status(429), reset));
    const reaching = sender(new URL(url).origin);
    const refused = sender(`http://127.0.0.1:${await freePort()}`);
    const { attemptsOf } = await start();
    expect([await attemptsOf(reaching), received.length]).toEqual([2, 2]);
    expect(await attemptsOf(refused)).toBe(3);
  });

  it('finds a copy of undici that is loaded later, once it has connected', async () => {
    const { attemptsOf } = await start();
    const { url } = await callee(inTurn(ok, reset));
    let copy!: typeof undici;
    jest.isolateModules(() => (copy = createRequire(import.meta.url)('undici')));
    expect(copy.Pool).not.toBe(undici.Pool);
    const pool = own(new copy.Pool(url));
    await send(pool, '/');
    expect(await attemptsOf(() => send(pool, '/'))).toBe(1);
  });

  it('judges a host by its name, though an interceptor resolves it', async () => {
    const { retry } = await boot({}, { propagation: { sendTo: '*.example.com' } });
    const { port, flags } = await callee();
    const lookup: any = (_: unknown, __: unknown, done: any) =>
      done(null, [{ address: '127.0.0.1', family: 4, ttl: 1000 }]);
    const dispatcher: any = own(new undici.Agent()).compose(undici.interceptors.dns({ lookup }));
    const work = () => fetch(`http://api.example.com:${port}/`, { dispatcher }).then(read);
    await retry.execute(work, { retryAt: 'here' });
    expect(flags()).toEqual(['true']);
  });

  it("keeps each queued request to its own caller's context", async () => {
    const { call } = await start();
    const { url, received } = await callee((response, request, count) => {
      const flagged = String(Number(request.url.slice(1)) % 2 === 0);
      response.writeHead(500, { 'retry-not-allowed': flagged }).end(Buffer.alloc(count * 10_000));
    });
    const pool = own(new undici.Pool(url, { connections: 2 }));
    const ids = Array.from({ length: 30 }, (_, index) => index + 1);
    const allowed = await Promise.all(
      ids.map((id) => {
        const work = async () => {
          await failureOf(send(pool, `/${id}`, { method: 'GET' }));
          return RetryContext.current()?.retryAllowed;
        };
        return id % 3 === 0 ? work() : call(work);
      }),
    );
    expect(allowed).toEqual(ids.map((id) => (id % 3 === 0 ? undefined : id % 2 === 1)));
    expect(received).toHaveLength(30);
  });

  it('does not give a queued request to the caller whose reading frees the connection', async () => {
    const { call } = await start();
    // Just over the size at which a body pauses its connection until it is read.
    const large = Buffer.alloc(66_000);
    const flagged = status(500, { 'retry-not-allowed': 'true' });
    const { url } = await callee(inTurn((response) => response.end(large), flagged));
    const pool = own(new undici.Pool(url, { connections: 1 }));
    const allowed = call(async () => {
      const { body } = await pool.request({ method: 'GET', path: '/' });
      await until(() => body.readableLength >= body.readableHighWaterMark);
      await Promise.all([body.text(), queued]);
      return RetryContext.current()!.retryAllowed;
    });
    const queued: Promise<unknown> = failureOf(send(pool, '/', { method: 'GET' }));
    expect(await allowed).toBe(true);
  });

  it('never sends a POST that timed out in the queue, and repeats it', async () => {
    const { call } = await start();
    let free!: () => void;
    const { url, received } = await callee(inTurn((response) => (free = () => response.end()), ok));
    const pool = own(new undici.Pool(url, { connections: 1 }));
    const blocker = send(pool, '/blocker');
    await until(() => free);
    const work = () => {
      const { attempt } = RetryContext.current()!;
      setImmediate(attempt === 1 ? timeOut : free);
      return send(pool, `/${attempt}`);
    };
    await Promise.all([blocker, call(work, { attemptTimeout: '1h' })]);
    expect(received.map(({ url }) => url)).toEqual(['/blocker', '/2']);
  });

  it('aborts a body that nobody reads without an uncaught error, as undici 6 hands it out', async () => {
    const { call } = await start();
    const { url } = await callee((response) => response.write('{'));
    const res = new PassThrough();
    const onError = (error: Error) => res.destroy(error);
    const handler = {
      res,
      onConnect() {},
      onHeaders: () => true,
      onData: () => true,
      onComplete() {},
      onError,
    };
    const work = async () => {
      const answered = new Promise((resolve) => (handler.onData = () => (resolve(0), true)));
      own(new undici.Pool(url)).dispatch({ method: 'GET', path: '/' }, handler);
      await answered.then(timeOut);
    };
    await failureOf(call(work, { attemptTimeout: '1h', maxAttempts: 1 }));
    expect(res.errored).toBeInstanceOf(AttemptTimeoutError);
    expect(res.listenerCount('error')).toBe(1);
  });

  it("leaves another caller's redirect alone when the one that connected has timed out", async () => {
    const { call } = await start();
    const { url } = await callee(inTurn(ok, redirect(302, '/next'), ok));
    const redirecting = undici.interceptors.redirect({ maxRedirections: 1 });
    const agent = own(new undici.Agent({ connections: 1 })).compose(redirecting);
    const get = () => send(agent, '/', { method: 'GET', origin: new URL(url).origin });
    const work = async () => {
      await get().then(timeOut);
      await new Promise(() => {});
    };
    await failureOf(call(work, { attemptTimeout: '1h', maxAttempts: 1 }));
    expect(await get()).toBe('{}');
  });

  it('keeps headers that were set by hand, but not for a public host', async () => {
    const { call } = await start();
    const { url, port, flags } = await callee();
    const agent = own(new undici.Agent({ connect: { lookup: toLoopback as any } }));
    const work = async () => {
      const headers = RetryContext.headers();
      await send(own(new undici.Pool(url)), '/', { headers });
      await (await undici.request(url, { headers })).body.text();
      await send(agent, '/', { headers, origin: `http://api.example.com:${port}` });
    };
    await call(work, { retryAt: 'here' });
    expect(flags()).toEqual(['true', 'true', undefined]);
  });

  it('adds no header where it does not know the host, or a proxy is to pass it on', async () => {
    const { call } = await start();
    const { url, port, flags } = await callee();
    const connect = { lookup: toLoopback as any };
    const pool = own(new undici.Pool(`http://api.example.com:${port}`, { connect }));
    const proxy = { origin: new URL(url).origin, maxRedirections: 0 };
    const work = async () => {
      await send(pool, '/', { maxRedirections: 0 });
      await send(own(new undici.Agent()), 'http://api.example.com/', proxy);
      await send(own(new undici.Agent()), 'http://orders/', proxy);
    };
    await call(work, { retryAt: 'here' });
    expect(flags()).toEqual([undefined, undefined, 'true']);
  });
});

describe('node:http2', () => {
  type Answer = (stream: http2.ServerHttp2Stream) => unknown;
  const answer = (code: number) => (stream: http2.ServerHttp2Stream) =>
    stream.respond({ ':status': code }, { endStream: true });
  const closeWith = (code: number) => (stream: http2.ServerHttp2Stream) => stream.close(code);

  function connect(port: number) {
    const session = http2.connect(`http://127.0.0.1:${port}`).on('error', () => {});
    closeLater(() => session.destroy());
    return session;
  }
  async function serve(answer: Answer) {
    const methods: unknown[] = [];
    const server = http2.createServer().on('stream', (stream, headers) => {
      methods.push(headers[':method']);
      answer(stream.on('error', () => {}));
    });
    return { session: connect(await listen(server)), methods };
  }
  async function send(session: http2.ClientHttp2Session, method: string, headers = {}) {
    const stream = session.request({ ':method': method, ...headers });
    const [response] = await once(stream.end().resume(), 'response');
    if (response[':status'] >= 400) throw new Error('The callee failed');
  }

  it.each<[string, Answer, number[]]>([
    ['a reset', closeWith(http2.constants.NGHTTP2_INTERNAL_ERROR), [3, 1, 3]],
    ['a refused stream', closeWith(http2.constants.NGHTTP2_REFUSED_STREAM), [3, 3, 3]],
    ['404', answer(404), [1, 1, 1]],
    ['429', answer(429), [3, 3, 3]],
    ['500', answer(500), [3, 1, 3]],
  ])('sends only what is safe after %s', async (_, answer, expected) => {
    const { session } = await serve(answer);
    const { attemptsOf } = await start();
    const key = () => ({ 'Idempotency-Key': RetryContext.current()!.idempotencyKey });
    expect([
      await attemptsOf(() => send(session, 'GET')),
      await attemptsOf(() => send(session, 'POST')),
      await attemptsOf(() => send(session, 'POST', key())),
    ]).toEqual(expected);
  });

  it('repeats a POST that never connected', async () => {
    const { attemptsOf } = await start();
    const port = await freePort();
    expect(await attemptsOf(() => send(connect(port), 'POST'))).toBe(3);
  });

  it('does not repeat a POST that timed out', async () => {
    const { attemptsOf } = await start();
    const { session } = await serve(timeOut);
    expect(await attemptsOf(() => send(session, 'POST'), { attemptTimeout: '1h' })).toBe(1);
  });

  it('sends no POST from an attempt that has timed out', async () => {
    const { call } = await start();
    const { session, methods } = await serve(answer(200));
    let late!: Promise<unknown>;
    const work = async () => {
      await Promise.resolve().then(timeOut);
      await (late = failureOf(send(session, 'POST')));
    };
    await failureOf(call(work, { attemptTimeout: '1h', maxAttempts: 1 }));
    expect(await late).toBeInstanceOf(AttemptTimeoutError);
    await send(session, 'GET');
    expect(methods).toEqual(['GET']);
  });

  it('counts a POST by got, though its error is replaced', async () => {
    const { attemptsOf } = await start();
    const versions: string[] = [];
    const server = http2.createSecureServer(selfSigned(), (request, response) => {
      versions.push(request.httpVersion);
      response.writeHead(500).end();
    });
    const url = `https://service.test:${await listen(server)}/`;
    const https = { rejectUnauthorized: false };
    const options = { http2: true, https, dnsLookup: toLoopback as any, retry: { limit: 0 } };
    const work = () => got.post(url, options).catch(() => Promise.reject(new Error('other')));
    expect([await attemptsOf(work), versions]).toEqual([1, ['2.0']]);
  });
});
