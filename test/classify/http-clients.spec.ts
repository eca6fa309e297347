import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import { HttpService } from '@nestjs/axios';
import axios from 'axios';
import got from 'got';
import ky from 'ky';
import { firstValueFrom } from 'rxjs';
import { Agent, fetch as undiciFetch } from 'undici';
import { classify } from '../../lib/classify/classify.js';
import { readResponseSignals } from '../../lib/classify/response-signals.js';
import { neverConnected } from '../../lib/classify/unsent.js';
import { AttemptTimeoutError } from '../../lib/errors/errors.js';
import { freePort } from '../support/free-port.js';
import { closeAll, closeLater, failingLookup, failureOf, listen, selfSigned } from './loopback.js';
import { verdictOf } from './verdict.js';

interface Options {
  method?: 'GET' | 'POST' | 'PATCH' | 'PUT';
  headers?: Record<string, string>;
  signal?: AbortSignal;
  timeout?: number;
  lookup?: net.LookupFunction;
  ca?: string;
}

function fetchOptions({ method = 'POST', headers, signal, lookup, ca }: Options): any {
  const dispatcher = new Agent({ connect: { lookup, ca, autoSelectFamily: true } });
  closeLater(() => dispatcher.destroy());
  return { method, headers, signal, dispatcher };
}

function axiosOptions(url: string, { method = 'POST', lookup, ca, ...rest }: Options): any {
  return {
    ...rest,
    url,
    method,
    proxy: false,
    responseType: 'json',
    transitional: { silentJSONParsing: false },
    httpAgent: new http.Agent({ lookup }),
    httpsAgent: new https.Agent({ lookup, ca }),
  };
}

/** Each sends a POST and reads the answer as JSON, with its own retries off. */
const clients: Record<string, (url: string, options: Options) => Promise<unknown>> = {
  async fetch(url, options) {
    const signal = options.timeout ? AbortSignal.timeout(options.timeout) : options.signal;
    const response = await fetch(url, fetchOptions({ ...options, signal }));
    if (!response.ok) throw response;
    return response.json();
  },
  ky: async (url, options) =>
    ky(url, { ...fetchOptions(options), retry: 0, timeout: options.timeout ?? false }).json(),
  axios: (url, options) => axios.request(axiosOptions(url, options)),
  HttpService: (url, options) =>
    firstValueFrom(new HttpService().request(axiosOptions(url, options))),
  got: async (url, { method = 'POST', headers = {}, signal, timeout, lookup, ca }) =>
    got(url, {
      method,
      headers,
      signal,
      json: method === 'GET' ? undefined : {},
      responseType: 'json',
      retry: { limit: 0 },
      timeout: { request: timeout },
      dnsLookup: lookup as never,
      https: { certificateAuthority: ca },
    }),
};

const JSON_TEXT = JSON.stringify({ numbers: Array.from({ length: 500 }, (_, n) => n * n) });
let base: string;
let deadPort: number;

function answer(request: http.IncomingMessage, response: http.ServerResponse) {
  const { pathname, searchParams } = new URL(request.url!, base);
  const { socket } = request;
  const startBody = (then: () => unknown) =>
    response.writeHead(200, { 'content-length': 100 }).write('{"a":', () => setTimeout(then, 5));
  const encoded = (encoding: string, body: Buffer) =>
    response.writeHead(200, { 'content-encoding': encoding }).end(body);
  const routes = {
    '/reset': () => socket.resetAndDestroy(),
    '/close': () => socket.end(),
    '/reset-in-body': () => startBody(() => socket.resetAndDestroy()),
    '/close-in-body': () => startBody(() => socket.end()),
    '/not-http': () => socket.end('garbage\r\n\r\n'),
    '/bad-chunk': () => socket.end('HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n'),
    '/bad-gzip': () => encoded('gzip', gzipSync(JSON_TEXT).fill(255, 10, 60)),
    '/short-gzip': () => encoded('gzip', gzipSync(JSON_TEXT).subarray(0, 200)),
    '/bad-brotli': () => encoded('br', brotliCompressSync(JSON_TEXT).fill(255, 0, 40)),
    '/short-json': () => response.end('{"a":1'),
    '/hang': () => {},
    '/loop': () => response.writeHead(307, { location: '/loop' }).end(),
  };
  if (pathname in routes) return routes[pathname]();
  response.writeHead(Number(pathname.slice(1)), Object.fromEntries(searchParams)).end('{}');
}

beforeAll(async () => {
  base = `http://127.0.0.1:${await listen(http.createServer(answer))}`;
  deadPort = await freePort();
});
afterAll(closeAll);

const UNKEYED = { kind: 'http', key: undefined, url: expect.stringMatching(/^http:/) };
const toLoopback: net.LookupFunction = (_name, _options, callback) =>
  callback(null, [{ address: '127.0.0.1', family: 4 }]);

describe.each(Object.keys(clients))('%s', (name) => {
  const fail = (url: string, options: Options = {}) =>
    failureOf(clients[name](url.startsWith('/') ? base + url : url, options));
  const verdictOn = async (url: string, options?: Options) => verdictOf(await fail(url, options));
  // The errors of fetch never name the method, and ky's own do only for a status or a timeout.
  const writeOnStatus = name === 'fetch' ? undefined : UNKEYED;
  const writeOnFault = name === 'ky' ? undefined : writeOnStatus;

  async function expectUnsent(kind: string, url: string, options?: Options) {
    const error = await fail(url, options);
    expect(verdictOf(error)).toMatchObject({ kind, noEffect: true, write: undefined });
    expect(neverConnected(error)).toBe(true);
  }

  it('shows that a refused request was never sent', () =>
    expectUnsent('transient', `http://127.0.0.1:${deadPort}`));

  it('shows the same when two addresses refuse', () =>
    expectUnsent('transient', `http://service.test:${deadPort}`, {
      lookup: (_name, _options, callback) =>
        callback(null, [
          { address: '::1', family: 6 },
          { address: '127.0.0.1', family: 4 },
        ]),
    }));

  it.each([
    ['NXDOMAIN', 3],
    ['SERVFAIL', 2],
    ['no address', 0],
  ])('takes a DNS answer of %s as transient and unsent', async (_, rcode) =>
    expectUnsent('transient', 'http://service.test', { lookup: await failingLookup(rcode) }),
  );

  it.each(['http://[', 'ftp://127.0.0.1/'])('takes the URL %s as permanent', (url) =>
    expectUnsent('permanent', url),
  );

  it.each([
    ['an untrusted certificate', 'service.test', false, undefined],
    ['a certificate for another name', 'other.test', true, undefined],
    ['an expired certificate', 'service.test', true, '20010101000000Z'],
  ])('takes %s as permanent and unsent', async (_, host, trusted, notAfter) => {
    const identity = selfSigned(notAfter);
    const port = await listen(https.createServer(identity));
    const ca = trusted ? identity.cert : undefined;
    await expectUnsent('permanent', `https://${host}:${port}`, { lookup: toLoopback, ca });
  });

  it('takes TLS spoken to a plain port as permanent and unsent', () =>
    expectUnsent('permanent', base.replace('http', 'https')));

  it('takes a connection closed in the TLS handshake as transient and unsent', async () => {
    const port = await listen(
      net.createServer((socket) => socket.once('data', () => socket.end())),
    );
    await expectUnsent('transient', `https://127.0.0.1:${port}`);
  });

  it.each(['/reset', '/close', '/not-http'])('shows that %s may have run', async (path) => {
    const error = await fail(path);
    const expected = { kind: 'transient', noEffect: false, write: writeOnFault };
    expect(verdictOf(error)).toMatchObject(expected);
    expect(neverConnected(error)).toBe(false);
  });

  it.each([
    '/reset-in-body',
    '/close-in-body',
    '/bad-chunk',
    '/bad-gzip',
    '/short-gzip',
    '/bad-brotli',
    '/short-json',
  ])('takes the damaged body of %s as transient', async (path) => {
    const expected = { kind: 'transient', status: undefined, noEffect: false, write: writeOnFault };
    expect(await verdictOn(path)).toMatchObject(expected);
  });

  it('takes its own timeout as transient', async () => {
    const expected = { kind: 'transient', noEffect: false, write: writeOnStatus };
    expect(await verdictOn('/hang', { timeout: 20 })).toMatchObject(expected);
  });

  it('takes AbortSignal.timeout as transient', async () => {
    const verdict = await verdictOn('/hang', { signal: AbortSignal.timeout(20) });
    expect(verdict).toMatchObject({ kind: 'transient', noEffect: false });
  });

  it.each([
    ["a caller's abort as permanent", undefined, 'permanent'],
    ["an abort by the attempt's timeout as transient", new AttemptTimeoutError(5), 'transient'],
  ])('takes %s', async (_, reason, kind) => {
    const controller = new AbortController();
    const marker = net.createServer((socket) =>
      socket.once('data', () => controller.abort(reason)),
    );
    const url = `http://127.0.0.1:${await listen(marker)}`;
    const verdict = await verdictOn(url, { signal: controller.signal });
    expect(verdict).toMatchObject({ kind, noEffect: false });
  });

  it.each([
    ['400', 'permanent', true],
    ['404', 'permanent', true],
    ['408', 'transient', false],
    ['409', 'permanent', true],
    ['409?retry-after=1', 'transient', true],
    ['425', 'transient', true],
    ['429', 'transient', true],
    ['429?retry-not-allowed=true', 'transient', false],
    ['500', 'transient', false],
    ['501', 'permanent', false],
    ['503', 'transient', false],
    ['503?retry-after=1', 'transient', true],
    ['504', 'transient', false],
    ['505', 'permanent', false],
  ])('takes %s as %s; turned away: %s', async (path, kind, noEffect) => {
    expect(await verdictOn(`/${path}`)).toEqual({
      kind,
      status: parseInt(path),
      retryAfterMs: path.includes('retry-after') ? 1000 : undefined,
      flagged: path.includes('retry-not-allowed'),
      vetoed: false,
      cancelled: false,
      timedOutDownstream: path === '504',
      noEffect,
      write: noEffect ? undefined : writeOnStatus,
    });
  });

  it('reads a veto', async () => {
    expect((await verdictOn('/500?x-should-retry=false')).vetoed).toBe(true);
  });

  it('shows a write, with its key, for POST and PATCH only', async () => {
    const headers = { 'Idempotency-Key': 'k1' };
    const keyed = writeOnStatus && { ...UNKEYED, key: 'k1' };
    expect((await verdictOn('/500', { method: 'PATCH', headers })).write).toEqual(keyed);
    expect((await verdictOn('/500', { method: 'GET' })).write).toBeUndefined();
    expect((await verdictOn('/500', { method: 'PUT' })).write).toBeUndefined();
  });

  it('does not take a 429 after a redirect as proof that the POST never ran', async () => {
    const expected = { kind: 'transient', status: 429, noEffect: false, write: writeOnStatus };
    expect(await verdictOn('/303?location=/429')).toMatchObject(expected);
  });

  it('takes endless redirects as permanent', async () => {
    expect((await verdictOn('/loop')).kind).toBe('permanent');
  });

  if (writeOnFault) {
    it('does not take a refusal after a redirect as unsent', async () => {
      const error = await fail(`/303?location=http://127.0.0.1:${deadPort}`);
      expect(neverConnected(error)).toBe(false);
      expect(verdictOf(error)).toMatchObject({
        kind: 'transient',
        noEffect: false,
        write: UNKEYED,
      });
    });
  }
});

describe('connections', () => {
  it('takes a handshake that outlasts the connect timeout as transient and unsent', async () => {
    const url = `https://127.0.0.1:${await listen(net.createServer())}`;
    const dispatcher = new Agent({ connect: { timeout: 20 } });
    closeLater(() => dispatcher.destroy());
    const errors = await Promise.all([
      failureOf(undiciFetch(url, { method: 'POST', dispatcher })),
      failureOf(got.post(url, { timeout: { secureConnect: 20 } })),
    ]);
    for (const error of errors) {
      expect(verdictOf(error)).toMatchObject({
        kind: 'transient',
        noEffect: true,
        write: undefined,
      });
    }
  });

  it('cannot tell that a POST on a stale keep-alive socket never ran', async () => {
    const server = http.createServer((_, response) => response.end());
    const url = `http://127.0.0.1:${await listen(server)}`;
    const httpAgent = new http.Agent({ keepAlive: true });
    const post = () => axios.post(url, {}, { httpAgent, proxy: false, maxRedirects: 0 });
    await post();
    // The server closes the idle socket just as the client takes it up, too late to be noticed.
    const reuseSocket = httpAgent.reuseSocket.bind(httpAgent);
    httpAgent.reuseSocket = (...args) => {
      reuseSocket(...args);
      server.closeAllConnections();
    };
    const error = await failureOf(post());
    expect(error.request.reusedSocket).toBe(true);
    expect(verdictOf(error)).toMatchObject({ kind: 'transient', noEffect: false, write: UNKEYED });
  });

  it("does not take got's last refusal as unsent when got has tried before", async () => {
    const server = http.createServer((request) => {
      server.close();
      request.socket.destroy();
    });
    const url = `http://127.0.0.1:${await listen(server)}`;
    const retry = { limit: 1, methods: ['POST' as const], backoffLimit: 1, noise: 0 };
    const error = await failureOf(got.post(url, { retry }));
    expect(error.code).toBe('ECONNREFUSED');
    expect(verdictOf(error)).toMatchObject({ noEffect: false, write: UNKEYED });
  });
});

describe('a fetch Response', () => {
  it.each([200, 202, 304])('with status %i is not worth a retry', async (status) => {
    expect(classify(await fetch(`${base}/${status}`))).toMatchObject({ kind: 'permanent', status });
  });

  it("lends its status to the error of parsing a proxy's HTML page", async () => {
    const page = http.createServer((_, response) => response.writeHead(404).end('<html>'));
    const response = await fetch(`http://127.0.0.1:${await listen(page)}`);
    const last = readResponseSignals(response.status, response.headers);
    const verdict = classify(await failureOf(response.json()), last);
    expect(verdict).toMatchObject({ kind: 'permanent', status: 404 });
  });

  it('does not lend its status to a later network fault', async () => {
    const error = await failureOf(fetch(`${base}/reset`));
    expect(classify(error, readResponseSignals(404, {}))).toEqual(classify(error));
    expect(verdictOf(error)).toMatchObject({
      kind: 'transient',
      status: undefined,
      noEffect: false,
    });
  });
});

it('keeps the write of a POST that may have run, whatever wraps it', async () => {
  const cause = await failureOf(clients.axios(`${base}/reset`, {}));
  const wrapper = Object.assign(new Error('busy', { cause }), { status: 429 });
  expect(verdictOf(wrapper)).toMatchObject({ status: 429, noEffect: false, write: UNKEYED });
});
