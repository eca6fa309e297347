import { Logger } from '@nestjs/common';
import { AttemptTimeoutError } from 'nestjs-retryable';
import * as undici from 'undici';
import { failureOf } from '../../classify/loopback.js';
import { boot } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import { callee, hang, inTurn, ok, reset, status, type Answer } from './callee.js';
import { clients, read, type Client } from './clients.js';
import { timeOut } from './time-out.js';

Logger.overrideLogger(false);

const resetMidBody: Answer = (response) =>
  response.writeHead(200, { 'content-length': 100 }).write('{', () => response.socket!.destroy());
const hangMidBody: Answer = (response) => response.writeHead(200).write('{');

const everyClient: Record<string, Client> = {
  ...clients,
  'undici.fetch': async (url, sending) => read(await undici.fetch(url, sending)),
  'undici.request': async (url, sending) => {
    const { statusCode, body } = await undici.request(url, {
      ...sending,
      maxRedirections: 0,
    } as {});
    return read({ ok: statusCode < 400, text: () => body.text() });
  },
};

const sendings = {
  GET: () => ({}),
  POST: () => ({ method: 'POST' }),
  'keyed POST': (key: string) => ({ method: 'POST', headers: { 'Idempotency-Key': key } }),
};
const methods = Object.keys(sendings) as (keyof typeof sendings)[];

/** What the server receives, of a GET, a POST and a POST with the call's key. */
const faults: [string, Answer, number[]][] = [
  ['a reset before the response', reset, [3, 1, 3]],
  ['a reset during the response', resetMidBody, [3, 1, 3]],
  ['404', status(404), [1, 1, 1]],
  ['429', status(429), [3, 3, 3]],
  ['a flagged 429', status(429, { 'retry-not-allowed': 'true' }), [1, 1, 1]],
  ['500', status(500), [3, 1, 3]],
  ['503', status(503), [3, 1, 3]],
  ['503 with Retry-After', status(503, { 'retry-after': '0' }), [3, 3, 3]],
  ['503 with a long Retry-After', status(503, { 'retry-after': '3600' }), [1, 1, 1]],
  ['x-should-retry: false', status(500, { 'x-should-retry': 'false' }), [1, 1, 1]],
];

describe.each(Object.entries(everyClient))('%s', (_, send) => {
  async function call(url: string, method: keyof typeof sendings, attemptTimeout?: string) {
    const { retry } = await boot();
    let attempts = 0;
    const error = await failureOf(
      retry.execute(
        ({ idempotencyKey }) => (attempts++, send(url, sendings[method](idempotencyKey))),
        { backoff: 0, attemptTimeout },
      ),
    );
    return { attempts, error };
  }

  it.each(faults)('sends only what is safe after %s', async (_, answer, expected) => {
    const counts = [];
    for (const method of methods) {
      const { url, received } = await callee(answer);
      await call(url, method);
      counts.push(received.length);
    }
    expect(counts).toEqual(expected);
  });

  it.each(methods)('repeats a %s that was refused', async (method) => {
    expect((await call(`http://127.0.0.1:${await freePort()}/`, method)).attempts).toBe(3);
  });

  describe.each([
    ['before the response', hang],
    ['during the response', hangMidBody],
  ])('timing out %s', (_, answer) => {
    it.each([
      ['GET', 3],
      ['POST', 1],
      ['keyed POST', 3],
    ] as const)('sends a %s %i times, and closes every socket', async (method, count) => {
      const { url, received } = await callee(async (...exchange) => {
        answer(...exchange);
        await new Promise((resolve) => setTimeout(resolve, answer === hang ? 0 : 3));
        timeOut();
      });
      const { error } = await call(url, method, '1h');
      expect(error).toBeInstanceOf(AttemptTimeoutError);
      expect(received).toHaveLength(count);
      await Promise.all(received.map(({ closed }) => closed));
    });
  });

  it('sends the deadline always, and the flag with a retry', async () => {
    const { retry } = await boot();
    const { url, flags, deadlines } = await callee(inTurn(status(503), ok));
    await retry.execute(() => send(url), { backoff: 0, attemptTimeout: '1m' });
    expect(flags()).toEqual([undefined, 'true']);
    for (const deadline of deadlines()) {
      expect(Number(deadline)).toBeGreaterThan(30_000);
      expect(Number(deadline)).toBeLessThanOrEqual(59_900);
    }
  });

  it('leaves a request outside any call as it is', async () => {
    const { url, received } = await callee();
    const sending = { headers: { 'retry-deadline-ms': '7' } };
    await send(url, sending);
    await boot();
    await send(url, sending);
    expect(received[1].headers).toEqual(received[0].headers);
  });
});
