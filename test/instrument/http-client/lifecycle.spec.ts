import { jest } from '@jest/globals';
import { Controller, Logger, Post } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import http from 'node:http';
import { Retryable, RetryModule } from 'nestjs-retryable';
import * as undici from 'undici';
import { failureOf } from '../../classify/loopback.js';
import { boot, closeAfterTest } from '../../support/apps.js';
import { callee, inTurn, ok, reset, status, until } from './callee.js';
import { clients, read } from './clients.js';

Logger.overrideLogger(false);

const POST = { method: 'POST' };
const patchable = () => [
  fetch,
  undici.getGlobalDispatcher(),
  Reflect.get(http.Agent.prototype, 'addRequest'),
  Reflect.get(http.ClientRequest.prototype, '_storeHeader'),
  Reflect.get(undici.Pool.prototype, 'dispatch'),
];
const unchangedSince = (before: unknown[]) => patchable().map((each, at) => each === before[at]);
const ALL = [true, true, true, true, true];
const NONE = [false, false, false, false, false];

it('restores the clients when the last app closes', async () => {
  const before = patchable();
  const [first, second] = [await boot(), await boot()];
  await first.app.close();
  expect(unchangedSince(before)).toEqual(NONE);
  await second.app.close();
  expect(unchangedSince(before)).toEqual(ALL);
});

it("leaves someone else's later wrapper in place, and working", async () => {
  const native = fetch;
  const { app, retry } = await boot();
  const ours = fetch;
  const theirs = (globalThis.fetch = (...args) => ours(...args));
  await app.close();
  const { url, deadlines } = await callee();
  await retry.execute(() => fetch(url).then(read), { attemptTimeout: '1m' });
  expect([fetch, ...deadlines()]).toEqual([theirs, undefined]);
  globalThis.fetch = native;
});

it('touches nothing with instrument: false, even beside an app that does', async () => {
  const before = patchable();
  const { retry } = await boot({}, { propagation: { instrument: 'false' } });
  expect(unchangedSince(before)).toEqual(ALL);
  await boot();
  const { url, deadlines } = await callee();
  for (const send of [clients.fetch, clients.axios]) {
    await retry.execute(() => send(url), { attemptTimeout: '1m' });
  }
  expect(deadlines()).toEqual([undefined, undefined]);
});

it('sees a fetch that was kept before the app started', async () => {
  const kept = fetch;
  const { retry } = await boot();
  const { url, received } = await callee(reset);
  await failureOf(retry.execute(() => kept(url, POST), { backoff: 0 }));
  expect(received).toHaveLength(1);
});

it('follows a global dispatcher that is set while the app starts', async () => {
  const before = undici.getGlobalDispatcher();
  const agent = closeAfterTest(new undici.Agent());
  const useValue = { onModuleInit: () => undici.setGlobalDispatcher(agent) };
  const { app, retry } = await boot({ providers: [{ provide: 'proxy', useValue }] });
  const { url, deadlines } = await callee();
  await retry.execute(() => undici.fetch(url).then(read), { attemptTimeout: '1m' });
  expect(deadlines()).toEqual([expect.any(String)]);
  await app.close();
  expect(undici.getGlobalDispatcher()).toBe(agent);
  undici.setGlobalDispatcher(before);
});

it('keeps a mock of fetch usable, and applies the write rule to it', async () => {
  const native = fetch;
  globalThis.fetch = jest.fn<typeof fetch>();
  const { app, retry } = await boot();
  jest
    .mocked(fetch)
    .mockResolvedValueOnce(new Response('', { status: 429 }))
    .mockResolvedValue(new Response('', { status: 500 }));
  await retry.execute(() => fetch('http://orders/', POST), { backoff: 0 });
  expect(jest.mocked(fetch).mock.calls).toEqual([
    ['http://orders/', POST],
    ['http://orders/', POST],
  ]);
  await app.close();
  globalThis.fetch = native;
});

it('flags the answer to a request that writes while the app is closing', async () => {
  const downstream = await callee(inTurn(status(500), ok));
  let arrived = false;
  let closing = false;
  @Controller()
  class Orders {
    @Post()
    async place() {
      arrived = true;
      await until(() => closing);
      await clients.fetch(downstream.url, POST);
    }

    beforeApplicationShutdown() {
      setImmediate(() => (closing = true));
    }
  }
  const metadata = { imports: [RetryModule.forRoot()], controllers: [Orders] };
  const module = await Test.createTestingModule(metadata).compile();
  const app = module.createNestApplication({ logger: false });
  const server = await app.listen(0, '127.0.0.1');
  const answer = new Promise<http.IncomingMessage>((resolve) =>
    http
      .request({ ...POST, host: '127.0.0.1', port: server.address().port, agent: false }, resolve)
      .end(),
  );
  await until(() => arrived);
  await app.close();
  expect((await answer).resume().headers['retry-not-allowed']).toBe('true');
});

// Last, since nothing ever closes the clients of an object that has no app.
it('does not repeat the POST of an object that has no app', async () => {
  const { url, received } = await callee(reset);
  class Payments {
    @Retryable({ backoff: 0 })
    async pay() {
      return fetch(url, POST);
    }
  }
  await failureOf(new Payments().pay());
  expect(received).toHaveLength(1);
});
