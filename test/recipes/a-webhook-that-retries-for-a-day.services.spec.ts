import { Test } from '@nestjs/testing';
import { RetryModule } from 'nestjs-retryable';
import { DeferredRetryService } from 'nestjs-retryable/deferred';
import { RetryTester, RetryTestingModule } from 'nestjs-retryable/testing';
import { EMPTY, eventually } from '../deferred/queue-app.js';
import {
  callee,
  inTurn,
  ok,
  redirect,
  reset,
  status,
  until,
  type Received,
} from '../instrument/http-client/callee.js';
import { closeAfterTest } from '../support/apps.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';

const HOUR = 3_600_000;
const EVENT = { type: 'order.paid' };

let redis: TestServer;
let recipe: typeof import('./a-webhook-that-retries-for-a-day.js');

beforeAll(async () => {
  redis = await startRedis();
  process.env.REDIS_URL = redis.url;
  recipe = await import('./a-webhook-that-retries-for-a-day.js');
});
afterAll(() => redis.stop());

async function start({ skipWaits = true } = {}) {
  const kit = skipWaits ? [RetryTestingModule] : [];
  const imports = [RetryModule.forRoot(), recipe.WebhooksModule, ...kit];
  const app = await Test.createTestingModule({ imports }).compile();
  app.useLogger(false);
  closeAfterTest(await app.init());
  const deferred = app.get(DeferredRetryService);
  const reaches = (counts = {}) =>
    eventually(async () => expect(await deferred.counts()).toEqual({ ...EMPTY, ...counts }));
  return {
    app,
    deferred,
    reaches,
    deliver: (url: string) => app.get(recipe.Webhooks).deliver(url, EVENT),
    deadLetter: async () => {
      await reaches({ deadLetters: 1 });
      return (await deferred.deadLetters())[0];
    },
  };
}

const idsOf = (received: Received[]) => [
  ...new Set(received.map(({ headers }) => headers['webhook-id'])),
];

it('retries for a day, and keeps a dead letter that can be sent again', async () => {
  let answer = status(503);
  const { url, received } = await callee((...args) => answer(...args));
  const { app, deferred, deliver, deadLetter, reaches } = await start();
  await deliver(url);

  const { id, reason } = await deadLetter();
  const waits = app.get(RetryTester).waits('Webhooks.deliver');
  const hours = waits.reduce((sum, ms) => sum + ms) / HOUR;
  expect(reason).toBe('deadline');
  // The last wait is not begun if it would end after the day. The attempts take a little time too.
  expect(hours).toBeGreaterThan(22.99);
  expect(hours).toBeLessThan(24);
  expect(Math.max(...waits)).toBeLessThanOrEqual(HOUR);
  expect(received).toHaveLength(waits.length + 1);

  answer = ok;
  await deferred.retry(id);
  await reaches();
  expect(received).toHaveLength(waits.length + 2);
  expect(idsOf(received)).toEqual([id]);
});

it('retries a lost reply, a 404 and a redirect, and waits as a 429 asks', async () => {
  const limited = status(429, { 'retry-after': '7200' });
  const faults = [reset, status(404), redirect(307, '/elsewhere'), limited];
  const { url, received } = await callee(inTurn(...faults, ok));
  const { app, deliver, reaches } = await start();
  await deliver(url);
  await until(() => received.length === 5);
  await reaches();
  expect(received).toMatchObject(Array(5).fill({ url: '/', body: JSON.stringify(EVENT) }));
  expect(idsOf(received)).toHaveLength(1);
  expect(app.get(RetryTester).waits('Webhooks.deliver')[3]).toBe(2 * HOUR);
});

it('stops at a 410', async () => {
  const { url, received } = await callee(status(410));
  const { deferred, deliver, deadLetter } = await start();
  await deliver(url);
  const { id, reason } = await deadLetter();
  await deferred.remove(id);
  expect(reason).toBe('notRetryable');
  expect(received).toHaveLength(1);
});

it('goes on after a restart of the app', async () => {
  const { url, received } = await callee(inTurn(status(503), ok));
  const before = await start({ skipWaits: false });
  await before.deliver(url);
  await before.reaches({ delayed: 1 });
  await before.app.close();

  const { deferred, reaches } = await start({ skipWaits: false });
  await deferred.counts(); // Waits for the connection, which BullMQ's own queue does not.
  await deferred.queue.promoteJobs();
  await until(() => received.length === 2);
  await reaches();
  expect(idsOf(received)).toHaveLength(1);
});
