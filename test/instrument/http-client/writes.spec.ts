import { Logger } from '@nestjs/common';
import axios from 'axios';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { createServer } from 'node:net';
import { PassThrough, Readable } from 'node:stream';
import { RetryContext } from 'nestjs-retryable';
import { Agent, interceptors, request, setGlobalDispatcher, getGlobalDispatcher } from 'undici';
import { closeAll, failureOf, listen } from '../../classify/loopback.js';
import { closeAfterTest } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import { callee, hang, inTurn, ok, redirect, reset, status, until } from './callee.js';
import { answerTo, clients, nodeHttp, read } from './clients.js';
import { start } from './start.js';
import { timeOut } from './time-out.js';

Logger.overrideLogger(false);
afterEach(closeAll);

const POST = { method: 'POST' };
const keyed = (key: string) => ({ ...POST, headers: { 'idempotency-key': key } });
const ownKey = () => RetryContext.current()!.idempotencyKey;

describe.each(['fetch', 'node:http', 'axios'] as const)('a write by %s', (name) => {
  const send = clients[name];
  const outer = { retryAt: 'everyLevel' } as const;

  it.each([
    ['the retry', 2, 'ok'],
    ['the failed attempt', 1, 'refused'],
  ])(
    'is made once by a branch that outlives its attempt, when %s is first',
    async (_, first, outcome) => {
      const { call } = await start();
      const { url, received } = await callee();
      const branches: Promise<unknown>[] = [];
      const work = () => {
        const { attempt } = RetryContext.current()!;
        const turn = until(
          () => branches.length === 2 && (attempt === first || received.length > 0),
        );
        const branch = turn.then(() => send(url, POST));
        branches.push(branch);
        return Promise.all([
          branch,
          attempt === 1 && Promise.reject(new Error('the other branch')),
        ]);
      };
      expect(
        await call(work).then(
          () => 'ok',
          () => 'refused',
        ),
      ).toBe(outcome);
      await Promise.allSettled(branches);
      expect([branches.length, received.length]).toEqual([2, 1]);
    },
  );

  it('is not repeated when the attempt fails after it, nor is the fallback run', async () => {
    const { call, metrics } = await start();
    const { url, received } = await callee();
    const failure = new Error('later');
    const work = () => send(url, { method: 'PATCH' }).then(() => Promise.reject(failure));
    await expect(call(work, { name: 'pay', fallback: () => 'saved' })).rejects.toBe(failure);
    expect(received).toHaveLength(1);
    expect(metrics.get('pay').stopped.unsafeWrite).toBe(1);
  });

  it.each(['PUT', 'DELETE'])('is no %s', async (method) => {
    const { attemptsOf } = await start();
    const { url } = await callee(reset);
    expect(await attemptsOf(() => send(url, { method }))).toBe(3);
  });

  it.each([
    ['made inside the method', () => randomUUID(), 1],
    ['built on the key of the call', () => `order-${ownKey()}`, 3],
  ])('with a key %s', async (_, key, count) => {
    const { attemptsOf } = await start();
    const { url, received } = await callee(reset);
    await attemptsOf(() => send(url, keyed(key())));
    expect(received).toHaveLength(count);
    expect(new Set(received.map(({ headers }) => headers['idempotency-key'])).size).toBe(1);
  });

  it('stops the enclosing calls too, even when the error is replaced', async () => {
    const { call, attemptsOf } = await start();
    const { url, received } = await callee(reset);
    const inner = () => call(() => send(url, POST)).catch(() => Promise.reject(new Error('other')));
    expect(await attemptsOf(() => call(inner, outer), outer)).toBe(1);
    expect(received).toHaveLength(1);
  });

  it("with an inner call's key is repeated by that call alone", async () => {
    const { call, attemptsOf } = await start();
    const { url, received } = await callee(reset);
    expect(await attemptsOf(() => call(() => send(url, keyed(ownKey()))), outer)).toBe(1);
    expect(received).toHaveLength(3);
  });

  it("with the outer call's key is repeated by both", async () => {
    const { call, attemptsOf } = await start();
    const { url, received } = await callee(reset);
    await attemptsOf(() => {
      const key = ownKey();
      return call(() => send(url, keyed(key)));
    }, outer);
    expect(received).toHaveLength(9);
  });

  it('is repeated under idempotent: true, and leaves the enclosing call free', async () => {
    const { call, attemptsOf } = await start();
    const { url, received } = await callee(reset);
    await attemptsOf(() => call(() => send(url, POST), { idempotent: true }), outer);
    expect(received).toHaveLength(9);
  });

  it('under idempotent: false is the whole method, whatever became of its request', async () => {
    const { attemptsOf } = await start();
    const { url } = await callee(reset);
    const refusing = `http://127.0.0.1:${await freePort()}/`;
    expect(await attemptsOf(() => send(url), { idempotent: false })).toBe(1);
    expect(await attemptsOf(() => send(refusing), { idempotent: false })).toBe(1);
  });

  it('counts while it is still under way', async () => {
    const { attemptsOf } = await start();
    const { url } = await callee();
    let sent: Promise<unknown> | undefined;
    const attempts = await attemptsOf(() => {
      sent = send(url, POST);
      return until(() => true).then(() => new Promise((_, no) => setImmediate(no, new Error())));
    });
    await sent;
    expect(attempts).toBe(1);
  });

  it('does not take the status of an earlier response for a later network error', async () => {
    const { call, attemptsOf } = await start();
    const missing = await callee(status(404));
    const broken = await callee(reset);
    const hidden = () => send(broken.url).catch(() => Promise.reject(new Error('hidden')));
    for (const later of [hidden, () => call(hidden, { maxAttempts: 1 })]) {
      expect(await attemptsOf(() => send(missing.url).catch(later))).toBe(3);
    }
  });

  it.each(['api/2/envelope/', 'v1/traces', 'orders?sentry_key=k'])(
    "is the call's when only its path, %s, looks like an export",
    async (path) => {
      const { attemptsOf } = await start();
      const { url } = await callee(status(500));
      expect(await attemptsOf(() => send(url + path, POST))).toBe(1);
    },
  );

  it.each([
    ['OpenTelemetry', 'v1/traces', { 'user-agent': 'OTel-OTLP-Exporter-JavaScript/0.222.0' }],
    ['Sentry', 'api/42/envelope/?sentry_key=k', {}],
  ])("is not the call's when it is an export to %s", async (_, path, headers) => {
    const { attemptsOf } = await start();
    const collector = await callee();
    const { url } = await callee(status(500));
    const work = () => send(collector.url + path, { ...POST, headers }).then(() => send(url));
    expect(await attemptsOf(work)).toBe(3);
    expect(collector.flags()).toEqual([undefined, undefined, undefined]);
  });
});

describe.each(['fetch', 'axios', 'got', 'ky'] as const)(
  'a POST by %s that is redirected',
  (name) => {
    it.each([303, 307])('stays a write when the request after a %i is refused', async (code) => {
      const { attemptsOf } = await start();
      const { url } = await callee(redirect(code, `http://127.0.0.1:${await freePort()}/`));
      expect(await attemptsOf(() => clients[name](url, POST))).toBe(1);
    });

    it('stays a write when the next request is turned away', async () => {
      const { attemptsOf } = await start();
      const { url } = await callee(redirect(303, (await callee(status(429))).url));
      expect(await attemptsOf(() => clients[name](url, POST))).toBe(1);
    });
  },
);

it('keeps a write that the dispatcher itself redirected', async () => {
  const before = getGlobalDispatcher();
  const agent = closeAfterTest(new Agent());
  setGlobalDispatcher(agent.compose(interceptors.redirect({ maxRedirections: 1 })));
  const { attemptsOf } = await start();
  const next = await callee(status(429));
  const { url } = await callee(redirect(303, next.url));
  const work = async () => {
    await (await request(url, POST)).body.text();
    throw new Error('429');
  };
  expect(await attemptsOf(work, { attemptTimeout: '1m' })).toBe(1);
  expect(next.deadlines()).toEqual([undefined]);
  setGlobalDispatcher(before);
});

it("follows a request with undici's newer kind of handler", async () => {
  const before = getGlobalDispatcher();
  setGlobalDispatcher(closeAfterTest(new Agent()));
  const { attemptsOf } = await start();
  const { url, received } = await callee(inTurn(status(429), timeOut));
  const work = () =>
    new Promise((_, reject) =>
      getGlobalDispatcher().dispatch(
        { origin: new URL(url).origin, path: '/', method: 'POST' },
        {
          onRequestStart() {},
          onResponseEnd: () => reject(new Error('429')),
          onResponseError: (_, error) => reject(error),
        },
      ),
    );
  expect(await attemptsOf(work, { attemptTimeout: '1h' })).toBe(2);
  await received[1].closed;
  setGlobalDispatcher(before);
});

describe('a POST that times out before it has a connection', () => {
  async function timedOutOnce(send: (url: string) => Promise<unknown>, free: () => void) {
    const { call } = await start();
    const target = await callee();
    await call(
      async () => {
        const first = RetryContext.current()!.attempt === 1;
        if (first) setImmediate(timeOut);
        else free();
        return send(`${target.url}${first ? 'first' : 'second'}`);
      },
      { attemptTimeout: '1h' },
    );
    await send(`${target.url}last`);
    return target.received.map(({ url }) => url);
  }

  /** A name lookup that answers only once it is let. */
  function slowLookup() {
    let free!: () => void;
    const freed = new Promise<void>((resolve) => (free = resolve));
    const lookup: any = (_: string, __: object, done: any) =>
      void freed.then(() => done(null, [{ address: '127.0.0.1', family: 4 }]));
    return { lookup, free };
  }

  it('is repeated, and never sent, by node:http', async () => {
    const { lookup, free } = slowLookup();
    const send = (url: string) => nodeHttp(url.replace('127.0.0.1', 'slow'), { ...POST, lookup });
    expect(await timedOutOnce(send, free)).toEqual(['/second', '/last']);
  });

  it('is repeated, and never sent, by fetch', async () => {
    const { lookup, free } = slowLookup();
    const dispatcher: any = closeAfterTest(new Agent({ connect: { lookup }, connections: 1 }));
    const send = (url: string) =>
      fetch(url.replace('127.0.0.1', 'slow'), { ...POST, dispatcher }).then(read);
    expect(await timedOutOnce(send, free)).toEqual(['/second', '/last']);
  });

  it('is repeated when it was waiting in a full pool', async () => {
    const { call } = await start();
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    let held!: http.ServerResponse;
    const { url, received } = await callee(inTurn((response) => (held = response), ok));
    const blocker = nodeHttp(url, { agent });
    await until(() => held);
    const work = () => {
      setImmediate(RetryContext.current()!.attempt === 1 ? timeOut : () => held.end());
      return nodeHttp(url, { ...POST, agent });
    };
    await Promise.all([blocker, call(work, { attemptTimeout: '1h' })]);
    expect(received.map(({ method }) => method)).toEqual(['GET', 'POST']);
  });

  it('is repeated when the TLS handshake hangs', async () => {
    const { attemptsOf } = await start();
    const port = await listen(createServer((socket) => socket.once('data', timeOut)));
    const work = () => answerTo(https.request(`https://127.0.0.1:${port}`, POST).end());
    expect(await attemptsOf(work, { attemptTimeout: '1h' })).toBe(3);
  });
});

describe('node:http', () => {
  it('sees a key that is set late, or given in a list', async () => {
    const { attemptsOf } = await start();
    const { url } = await callee(reset);
    const late = () =>
      answerTo(http.request(url, POST).setHeader('Idempotency-Key', ownKey()).end());
    const listed = () => {
      const headers: any = ['Host', 'a', 'Idempotency-Key', ownKey()];
      return nodeHttp(url, { ...POST, headers });
    };
    expect([await attemptsOf(late), await attemptsOf(listed)]).toEqual([3, 3]);
  });

  it.each([
    ['is a write once the handshake is over', false, 1],
    ['is none when the certificate is refused', true, 3],
  ])('a POST over TLS %s', async (_, rejectUnauthorized, expected) => {
    const { attemptsOf } = await start();
    const { url } = await callee((response) => response.destroy(), { secure: true });
    const work = () => answerTo(https.request(url, { ...POST, rejectUnauthorized }).end());
    expect(await attemptsOf(work, { retryOn: () => true })).toBe(expected);
  });

  it('counts a request whose body is yet to be written', async () => {
    const { attemptsOf } = await start();
    const { url } = await callee();
    const body = new PassThrough();
    let answered: Promise<unknown> | undefined;
    const attempts = await attemptsOf(async () => {
      answered = answerTo(body.pipe(http.request(url, POST)));
      throw new Error('early');
    });
    body.end('order');
    await answered;
    expect(attempts).toBe(1);
  });

  it("keeps a write that was aborted for another request's refusal", async () => {
    const { attemptsOf } = await start();
    const { url, received } = await callee(hang);
    const refusal = await failureOf(nodeHttp(`http://127.0.0.1:${await freePort()}/`));
    const work = async () => {
      const sent = http.request(url, POST).end();
      await until(() => received.length > 0);
      await once(sent.destroy(refusal), 'error');
      throw new Error('gave up');
    };
    expect(await attemptsOf(work)).toBe(1);
  });
});

describe('a streamed body', () => {
  const chunks = () => Readable.from([Buffer.from('or'), Buffer.from('der')]);
  it.each([
    ['fetch', (url: string) => fetch(url, { ...POST, body: chunks(), duplex: 'half' }).then(read)],
    ['axios', (url: string) => axios.post(url, chunks(), { proxy: false })],
  ])('of %s arrives whole, and is repeated only when turned away', async (_, send) => {
    const { attemptsOf } = await start();
    const { url, received, flags } = await callee(inTurn(status(429), status(500)));
    await attemptsOf(() => send(url));
    expect(received.map(({ body }) => body)).toEqual(['order', 'order']);
    expect(flags()).toEqual([undefined, 'true']);
  });
});

describe('a Request', () => {
  it('shows its method and key, and is not changed', async () => {
    const { attemptsOf } = await start();
    const { url } = await callee(reset);
    let last!: Request;
    expect(await attemptsOf(() => fetch(new Request(url, POST)))).toBe(1);
    expect(await attemptsOf(() => fetch((last = new Request(url, keyed(ownKey())))))).toBe(3);
    expect([...last.headers.keys()]).toEqual(['idempotency-key']);
  });

  it('keeps a dispatcher of its own, and the write rule', async () => {
    const { attemptsOf } = await start();
    const dispatcher: any = closeAfterTest(new Agent());
    let connections = 0;
    dispatcher.on('connect', () => connections++);
    const { url, flags } = await callee(inTurn(status(429), reset));
    const work = () => fetch(new Request(url, { ...POST, dispatcher })).then(read);
    expect(await attemptsOf(work)).toBe(2);
    expect(connections).toBeGreaterThan(0);
    expect(flags()).toEqual([undefined, 'true']);
  });
});
