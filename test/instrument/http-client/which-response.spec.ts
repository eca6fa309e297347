import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { HttpException, Logger } from '@nestjs/common';
import axios from 'axios';
import got from 'got';
import { isTransient, RetryContext } from 'nestjs-retryable';
import Stripe from 'stripe';
import { callee, inTurn, ok, reset, status, until, type Answer } from './callee.js';
import { clients } from './clients.js';
import { start } from './start.js';

Logger.overrideLogger(false);

const handled = () => 'handled';
const unknown = () => Promise.reject(new Error('Something else'));

describe.each(['fetch', 'node:http', 'axios'] as const)('with %s', (name) => {
  const send = clients[name];

  it.each([404, 503])('the veto on a handled %i does not forbid a retry of a 429', async (code) => {
    const { attemptsOf } = await start();
    const vetoing = await callee(status(code, { 'stripe-should-retry': 'false' }));
    const busy = await callee(status(429));
    const work = () => send(vetoing.url).catch(() => send(busy.url));
    expect(await attemptsOf(work)).toBe(3);
    expect(await attemptsOf(() => send(vetoing.url))).toBe(1);
  });

  it('nor does one that a nested call met', async () => {
    const { call, attemptsOf } = await start();
    const missing = await callee(status(404, { 'x-should-retry': 'false' }));
    const busy = await callee(status(429));
    const work = () => call(() => send(missing.url)).catch(() => send(busy.url));
    expect(await attemptsOf(work)).toBe(3);
  });

  it.each([
    [404, {}],
    [429, { 'retry-after': '3600' }],
  ])('a handled %i does not speak for an error after other work', async (code, headers) => {
    const { attemptsOf } = await start();
    const { url } = await callee(status(code, headers));
    const work = () => send(url).catch(() => sleep(1).then(unknown));
    expect(await attemptsOf(work)).toBe(3);
    expect(await attemptsOf(() => send(url).catch(unknown))).toBe(1);
  });

  it("a 503 beats a sibling's handled 404 that arrives later", async () => {
    const { attemptsOf } = await start();
    let failures = 0;
    const down = await callee(status(503));
    const missing = await callee((...args) =>
      until(() => failures >= args[2]).then(() => status(404)(...args)),
    );
    const work = () =>
      Promise.all([send(down.url).catch(() => failures++), send(missing.url).catch(handled)]).then(
        unknown,
      );
    expect(await attemptsOf(work, { retryOn: isTransient })).toBe(3);
  });

  it('a 404 that follows a handled 503 speaks for itself', async () => {
    const { attemptsOf } = await start();
    const [down, missing] = [await callee(status(503)), await callee(status(404))];
    expect(await attemptsOf(() => send(down.url).catch(() => send(missing.url)))).toBe(1);
  });

  it('a status that retryOn names is retried in spite of a veto', async () => {
    const { call, attemptsOf } = await start();
    const expired = status(401, { 'x-should-retry': 'false' });
    const { url } = await callee((response, request, count) =>
      (request.headers.authorization === 'new' ? ok : expired)(response, request, count),
    );
    let authorization = 'old';
    const work = () => send(url, { headers: { authorization } });
    expect(await attemptsOf(work, { retryOn: '4xx' })).toBe(1);
    await call(work, { retryOn: [401], onRetry: () => (authorization = 'new') });
    expect(authorization).toBe('new');
  });

  describe('a plain 409', () => {
    const keyed = (url: string) =>
      send(url, {
        method: 'POST',
        headers: { 'idempotency-key': RetryContext.current()!.idempotencyKey },
      });

    it('to the retry of a keyed POST means that the first is still running', async () => {
      const { call } = await start();
      const { url, received } = await callee(inTurn(reset, status(409), ok));
      await call(() => keyed(url));
      expect(received).toHaveLength(3);
    });

    it('is final for a first request, and for one with no key', async () => {
      const { attemptsOf } = await start();
      const [conflict, later] = [
        await callee(status(409)),
        await callee(inTurn(status(429), status(409))),
      ];
      expect(await attemptsOf(() => keyed(conflict.url))).toBe(1);
      expect(await attemptsOf(() => send(later.url, { method: 'POST' }))).toBe(2);
    });
  });
});

it('retries a returned 409 while the first keyed POST is still running', async () => {
  const { retry } = await start();
  const { url } = await callee(inTurn(status(504), status(409), ok));
  const charge = ({ idempotencyKey }) =>
    fetch(url, { method: 'POST', headers: { 'idempotency-key': idempotencyKey } });
  expect((await retry.execute(charge, { backoff: 0 })).status).toBe(200);
});

it("retries Stripe's 429 after a customer was not found", async () => {
  const { call } = await start();
  const error =
    (code: number, advice: object): Answer =>
    (response) =>
      response.writeHead(code, { ...advice }).end('{"error":{"type":"invalid_request_error"}}');
  const missing = error(404, { 'stripe-should-retry': 'false' });
  const { port, received } = await callee(inTurn(missing, error(429, {}), missing, ok));
  const stripe = new Stripe('sk_test_x', {
    host: '127.0.0.1',
    port,
    protocol: 'http',
    maxNetworkRetries: 0,
    telemetry: false,
  });
  await call(() => stripe.customers.retrieve('cus_1').catch(() => stripe.customers.create()));
  expect(received).toHaveLength(4);
});

describe.each<[string, Answer]>([
  ['long', (response) => response.writeHead(404).end('x'.repeat(500_000))],
  [
    'slow',
    (response) => (response.writeHead(404).write('x'), sleep(30).then(() => response.end())),
  ],
  [
    'compressed',
    (response) =>
      response.writeHead(404, { 'content-encoding': 'gzip' }).end(gzipSync('x'.repeat(5000))),
  ],
])('an error that is thrown once the %s body of a 404 is read', (_, answer) => {
  it.each<[string, (url: string) => Promise<unknown>]>([
    ['fetch', async (url) => (await fetch(url)).text()],
    ['axios', (url) => axios.get(url, { validateStatus: null, proxy: false })],
    ['got', (url) => got(url, { throwHttpErrors: false })],
  ])('by %s is taken for that 404', async (_, get) => {
    const { attemptsOf } = await start();
    const { url } = await callee(answer);
    expect(await attemptsOf(() => get(url).then(unknown))).toBe(1);
  });
});

it('heeds the Retry-After of a response whose status a later exception has', async () => {
  const { attemptsOf, metrics } = await start();
  const { url } = await callee(status(429, { 'retry-after': '3600' }));
  const work = async () => {
    const response = await fetch(url);
    throw await sleep(1, new HttpException('Busy', response.status));
  };
  expect([await attemptsOf(work), metrics.get('execute').stopped.retryAfterTooLong]).toEqual([
    1, 1,
  ]);
});
