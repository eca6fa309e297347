import { jest } from '@jest/globals';
import { Backoff } from 'nestjs-retryable';
import { RetryTester, RetryTestingModule } from 'nestjs-retryable/testing';
import { startApp } from '../deferred/queue-app.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';

let redis: TestServer;
beforeAll(async () => (redis = await startRedis()));
afterAll(() => redis.stop());

async function start(times: number, options = {}) {
  const imports = [RetryTestingModule.forRoot({ attemptLimit: 5 })];
  const started = await startApp(redis, {
    imports,
    deferred: { backoff: '1h', maxAttempts: Infinity, ...options },
  });
  const tester = started.app.get(RetryTester).fail('Orders.notify', { times });
  await started.orders.notify();
  return { ...started, tester };
}

it('skips the waits of a deferred job', async () => {
  const { reaches, runs, tester } = await start(2);
  await reaches();
  expect(runs).toMatchObject([{ attempt: 3 }]);
  expect(tester.waits('Orders.notify')).toEqual([3_600_000, 3_600_000]);
});

it("counts the skipped waits against a job's totalTimeout", async () => {
  const { deadLetter, tester } = await start(Infinity, { totalTimeout: '150m' });
  expect(await deadLetter()).toMatchObject({ reason: 'deadline', attempts: 3 });
  expect(tester.waits('Orders.notify')).toEqual([3_600_000, 3_600_000]);
});

it('gives a decorrelated backoff the wait that was skipped before', async () => {
  const backoff = Backoff.decorrelated('1h');
  const random = jest.spyOn(Math, 'random').mockReturnValue(0.5);
  const { reaches, tester } = await start(2, { backoff });
  await reaches().finally(() => random.mockRestore());
  expect(tester.waits('Orders.notify')).toEqual([2 * 3_600_000, 3.5 * 3_600_000]);
});

it('ends an endless job', async () => {
  const { deadLetter } = await start(Infinity);
  expect(JSON.stringify(await deadLetter())).toContain('still retrying after 5 tries');
});
