import { Logger } from '@nestjs/common';
import { jest } from '@jest/globals';
import axios from 'axios';
import got from 'got';
import ky from 'ky';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import { get as secureGet } from 'node:https';
import { PassThrough } from 'node:stream';
import {
  AttemptTimeoutError,
  DeadlineExceededError,
  RetryContext,
  type PropagationOptions,
} from 'nestjs-retryable';
import { Agent } from 'undici';
import { Scope } from '../../../lib/context/scope.js';
import { failureOf } from '../../classify/loopback.js';
import { boot, closeAfterTest } from '../../support/apps.js';
import { callee, hang, inTurn, ok, redirect, status, toLoopback, until } from './callee.js';
import { answerTo, clients, nodeHttp, read, type Sending } from './clients.js';
import { timeOut } from './time-out.js';

Logger.overrideLogger(false);

const lookup: any = toLoopback;
const named = (url: string, host: string) => url.replace('127.0.0.1', host);
const newDispatcher = (options = {}): any =>
  closeAfterTest(new Agent({ connect: { lookup }, ...options }));

/** Gives a call whose requests carry both headers. */
async function start(propagation?: PropagationOptions) {
  const { retry } = await boot({}, { propagation });
  return <T>(work: () => Promise<T>, attemptTimeout: string | number = '1h') =>
    retry.execute(work, { attemptTimeout, maxAttempts: 1, retryAt: 'here' });
}

const resolving = {
  fetch: (url: string, sending?: Sending) =>
    fetch(url, { ...sending, dispatcher: newDispatcher() }).then(read),
  ky: (url: string, sending?: Sending) =>
    ky(url, { ...sending, dispatcher: newDispatcher() } as {}).text(),
  axios: (url: string, sending?: Sending) =>
    axios(url, { ...sending, httpAgent: new http.Agent({ lookup }), proxy: false }),
  got: (url: string, sending?: Sending) => got(url, { ...(sending as {}), dnsLookup: lookup }),
};

describe.each(Object.entries(resolving))('the headers of %s', (_, send) => {
  const forwarded = { headers: { 'Retry-Deadline-Ms': '99999999', 'Retry-Not-Allowed': 'true' } };

  it('go to each private hop of a redirect, and to no public one', async () => {
    const call = await start();
    const last = await callee();
    const outside = await callee(redirect(302, named(last.url, 'orders.svc')));
    const first = await callee(redirect(302, named(outside.url, 'api.example.com')));
    await call(() => send(first.url, forwarded));
    expect([first, outside, last].flatMap((hop) => hop.flags())).toEqual([
      'true',
      undefined,
      'true',
    ]);
    expect(outside.deadlines()).toEqual([undefined]);
    expect(Number(last.deadlines()[0])).toBeLessThan(3_600_000);
  });

  it('replace the copies that a handler forwards', async () => {
    const { retry } = await boot();
    const { url, flags, deadlines } = await callee();
    await retry.execute(() => send(url, forwarded), { attemptTimeout: '1m' });
    await retry.execute(() => send(url, forwarded));
    expect(flags()).toEqual([undefined, undefined]);
    expect(Number(deadlines()[0])).toBeLessThan(60_000);
    expect(deadlines()[1]).toBeUndefined();
  });

  it('follow sendTo, down to the port', async () => {
    const [listed, other] = [await callee(), await callee()];
    const call = await start({ sendTo: [`*.example.com:${listed.port}`] });
    await call(() => send(named(listed.url, 'api.example.com')));
    await call(() => send(named(other.url, 'api.example.com')));
    await call(() => send(listed.url));
    expect([...listed.flags(), ...other.flags()]).toEqual(['true', undefined, undefined]);
  });
});

describe('what the caller of fetch sees', () => {
  it('is the same across a redirect, with credentials stripped and integrity checked', async () => {
    const call = await start();
    const last = await callee();
    const first = await callee(redirect(302, last.url));
    const hash = (body: string) => `sha256-${createHash('sha256').update(body).digest('base64')}`;
    const headers = { authorization: 'secret' };
    const response = await call(() => fetch(first.url, { headers, integrity: hash('{}') }));
    expect([response.url, response.redirected, await response.text()]).toEqual([
      last.url,
      true,
      '{}',
    ]);
    expect(last.received[0].headers.authorization).toBeUndefined();
    expect(headers).toEqual({ authorization: 'secret' });
    await expect(call(() => fetch(first.url, { integrity: hash('other') }))).rejects.toThrow();
  });

  it('is the reason of its own signal', async () => {
    const call = await start();
    const controller = new AbortController();
    const reason = new Error('mine');
    const { url, received } = await callee(() => controller.abort(reason));
    expect(await failureOf(call(() => fetch(url, { signal: controller.signal })))).toBe(reason);
    await received[0].closed;
  });

  it('is the timeout, when its attempt has run out', async () => {
    const call = await start();
    const { url } = await callee(timeOut);
    let seen!: Promise<unknown>;
    await failureOf(call(() => (seen = fetch(url))));
    expect(await failureOf(seen)).toBeInstanceOf(AttemptTimeoutError);
  });

  it('holds for options that are kept on a prototype', async () => {
    const call = await start();
    const { url, received, flags } = await callee();
    const init = Object.assign(new Request(url, { method: 'PUT' }), {
      dispatcher: newDispatcher(),
    });
    await call(() => fetch(url, init).then(read));
    expect([received[0].method, ...flags()]).toEqual(['PUT', 'true']);
  });
});

describe('a pool with a queue', () => {
  const pools = {
    fetch: () => {
      const dispatcher = newDispatcher({ connections: 2 });
      return (url: string) => fetch(url, { dispatcher }).then(read);
    },
    axios: () => {
      const httpAgent = new http.Agent({ keepAlive: true, maxSockets: 2 });
      return (url: string) => axios(url, { httpAgent, proxy: false });
    },
  };

  it.each(Object.entries(pools))('of %s keeps each caller to its own context', async (_, pool) => {
    const call = await start();
    const send = pool();
    const { url, received } = await callee((response, request, count) => {
      const [, path, id] = request.url.split('/');
      const flagged = status(500, { 'retry-not-allowed': String(Number(id) % 2 === 0) });
      (path === 'from' ? redirect(302, `/to/${id}`) : flagged)(response, request, count);
    });
    const ids = Array.from({ length: 30 }, (_, index) => index + 1);
    const allowed = await Promise.all(
      ids.map((id) => {
        const work = async () => {
          await failureOf(send(`${url}from/${id}`));
          return RetryContext.current()?.retryAllowed;
        };
        return id % 3 === 0 ? work() : call(work, id * 1_000_000);
      }),
    );
    expect(allowed).toEqual(ids.map((id) => (id % 3 === 0 ? undefined : id % 2 === 1)));
    expect(received).toHaveLength(60);
    for (const { url, headers } of received) {
      const id = Number(url.split('/')[2]);
      const millions = Math.round(Number(headers['retry-deadline-ms'] ?? 0) / 1_000_000);
      expect(millions).toBe(id % 3 === 0 ? 0 : id);
    }
  });
});

describe.each(['fetch', 'node:http', 'axios'] as const)('%s', (name) => {
  const send = clients[name];

  it('sends nothing from an attempt that has timed out', async () => {
    const call = await start();
    const { url, received } = await callee();
    let late!: Promise<any>;
    const work = async () => {
      await Promise.resolve().then(timeOut);
      await (late = failureOf(send(url, { method: 'POST' })));
    };
    await failureOf(call(work));
    expect((await late).cause ?? (await late)).toBeInstanceOf(AttemptTimeoutError);
    await send(url);
    expect(received.map(({ method }) => method)).toEqual(['GET']);
  });

  it('sends nothing with no time left', async () => {
    const call = await start();
    const { url, received } = await callee();
    const error = await call(async () => {
      const clock = jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 4_000_000);
      return failureOf(send(url)).finally(() => clock.mockRestore());
    });
    expect(error.cause ?? error).toBeInstanceOf(DeadlineExceededError);
    expect(received).toEqual([]);
  });

  it('leaves a pooled socket alone when the attempt that used it times out', async () => {
    const call = await start();
    const { url, server } = await callee();
    let closed = 0;
    server.on('connection', (socket) => socket.on('close', () => closed++));
    await failureOf(call(() => send(url).then(timeOut)));
    await send(url);
    expect(closed).toBe(0);
  });

  it('frees work that outlives its call', async () => {
    const call = await start();
    const { url, received } = await callee();
    let later!: Promise<unknown>;
    await call(async () => {
      later = new Promise(setImmediate).then(() => send(url));
    });
    await later;
    expect(Object.keys(received[0].headers).join()).not.toMatch(/retry/);
  });

  it.each(['attach', 'observe'] as const)('is not failed by a fault in our %s', async (step) => {
    const call = await start();
    const { url, received } = await callee();
    const fault = jest.spyOn(Scope.prototype, step).mockImplementation(() => JSON.parse('{'));
    await call(() => send(url));
    expect([fault.mock.calls.length, received.length]).toEqual([1, 1]);
    fault.mockRestore();
  });

  it('is not failed by a sendTo that throws', async () => {
    const call = await start({ sendTo: () => JSON.parse('{') });
    const { url, flags } = await callee();
    await call(() => send(url));
    expect(flags()).toEqual([undefined]);
  });
});

describe('node:http', () => {
  it.each([
    ['Expect: 100-continue', { headers: { expect: '100-continue' } }],
    ['a flat list of headers', { headers: ['Host', 'a', 'retry-not-allowed', 'false'] }],
    ['pairs of headers', { headers: [['Host', 'a']] }],
    ['no agent', { agent: false }],
  ])('carries the headers with %s', async (_, options: any) => {
    const call = await start();
    const { url, flags, received } = await callee();
    await call(() => nodeHttp(url, { method: 'POST', ...options }));
    expect([...flags(), received[0].body]).toEqual(['true', 'order']);
  });

  it('carries them over TLS, by a function imported by name', async () => {
    const call = await start();
    const { url, flags } = await callee(ok, { secure: true });
    await call(() => answerTo(secureGet(url, { rejectUnauthorized: false })));
    expect(flags()).toEqual(['true']);
  });

  it('judges a request to a forward proxy by where it is going', async () => {
    const call = await start();
    const { url, flags } = await callee();
    await call(() => nodeHttp(url, { path: 'http://api.example.com/' }));
    await call(() => nodeHttp(url, { path: 'http://orders/' }));
    await call(() => nodeHttp(url, { path: 'ws://api.example.com/' }));
    expect(flags()).toEqual([undefined, 'true', undefined]);
  });

  it('goes by where a request was made, not by where its body is written', async () => {
    const call = await start();
    const { url, flags } = await callee();
    const outside = http.request(url, { method: 'PUT' });
    await call(() => answerTo(outside.end()));
    const body = new PassThrough();
    const inside = call(() => answerTo(body.pipe(http.request(url, { method: 'PUT' }))));
    body.end('order');
    await inside;
    expect(flags()).toEqual([undefined, 'true']);
  });

  it('aborts a request that nobody listens to without an uncaught error', async () => {
    const call = await start();
    const { url, received } = await callee(hang);
    const work = async () => {
      http.get(url);
      await until(() => received.length > 0).then(timeOut);
    };
    await expect(call(work)).rejects.toBeInstanceOf(AttemptTimeoutError);
    await received[0].closed;
  });

  it('still discards a response that nobody listens for', async () => {
    const call = await start();
    const { url, received } = await callee();
    await call(() => once(http.get(url), 'close'));
    expect(received).toHaveLength(1);
  });
});

describe('a client that is wired by hand', () => {
  it('gets the headers, for any host or for one that sendTo allows', async () => {
    const call = await start({ margin: '20%' });
    expect(RetryContext.headers()).toEqual({});
    const [any, inside, outside] = await call(async () =>
      [undefined, 'orders:50051', 'https://example.com/'].map((to) => RetryContext.headers(to)),
    );
    expect(Math.round(Number(any['retry-deadline-ms']) / 60_000)).toBe(48);
    expect(inside['retry-not-allowed']).toBe('true');
    expect(outside).toEqual({});
  });

  it.each([
    ['ws://orders/feed', true],
    ['wss://api.example.com/feed', false],
    ['grpc://api.example.com:443', false],
    ['dns:///api.example.com', false],
    ['/charges', false],
  ])('judges %s by its host, and not by its scheme or path', async (target, allowed) => {
    const call = await start();
    const headers = await call(async () => RetryContext.headers(target));
    expect('retry-not-allowed' in headers).toBe(allowed);
  });

  const flag = { 'Retry-Not-Allowed': 'true' };
  it.each<[string, Parameters<typeof RetryContext.observe>, number]>([
    ['headers alone', [flag], 1],
    ['headers and a status', [{}, 404], 1],
    ['a Response', [new Response('', { status: 503, headers: flag })], 1],
    ['an IncomingMessage', [{ statusCode: 404, headers: {} }], 1],
    ['HTTP/2 headers', [{ ':status': 404 }], 1],
    ['a plain failure', [{}, 503], 3],
    ['a flag on a success', [flag, 200], 3],
    ['nothing', [undefined], 3],
  ])('reports %s', async (_, answer, expected) => {
    const { retry } = await boot();
    let attempts = 0;
    const work = () => {
      attempts++;
      RetryContext.observe(...answer);
      throw new Error('failed');
    };
    await failureOf(retry.execute(work, { backoff: 0 }));
    expect(attempts).toBe(expected);
  });
});

it('waits as long as a response asks, though the error shows no response', async () => {
  const { retry } = await boot();
  const { url } = await callee(inTurn(status(429, { 'retry-after-ms': '15' }), ok));
  const waits: number[] = [];
  await retry.execute(() => clients.fetch(url), {
    backoff: 0,
    onRetry: ({ waitMs }) => void waits.push(waitMs),
  });
  expect(waits).toEqual([15]);
});
