import { Injectable } from '@nestjs/common';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';
import { eventually } from '../deferred/queue-app.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { startHealth } from './health.js';

let redis: TestServer;
beforeAll(async () => (redis = await startRedis()));
afterAll(() => redis.stop());

@Injectable()
class Orders {
  @Deferred({ maxAttempts: 1 })
  async notify() {
    throw new Error('down');
  }
}

async function start(queue: string, worker: boolean) {
  const imports = [DeferredRetryModule.forRoot({ queue, redis: redis.url, worker })];
  const { app, check, indicator } = await startHealth({ imports, providers: [Orders] });
  app.useLogger(false);
  const health = (limits?: object) => check(() => indicator.deferredQueue('queue', limits));
  return { orders: app.get(Orders), health };
}

it('shows the counts, and is down past a limit on waiting jobs', async () => {
  const { orders, health } = await start('waiting', false);
  await Promise.all([orders.notify(), orders.notify()]);
  const counts = { waiting: 2, active: 0, delayed: 0, deadLetters: 0 };
  expect(await health({ maxWaiting: 2 })).toEqual([200, { queue: { status: 'up', ...counts } }]);
  expect(await health({ maxWaiting: '1' })).toEqual([
    503,
    { queue: { status: 'down', ...counts, message: 'waiting is above 1' } },
  ]);
});

it('is down for a dead letter only if asked', async () => {
  const { orders, health } = await start('dead', true);
  await orders.notify();
  await eventually(async () =>
    expect(await health()).toMatchObject([200, { queue: { deadLetters: 1 } }]),
  );
  expect(await health({ maxDeadLetters: 0 })).toMatchObject([
    503,
    { queue: { message: 'deadLetters is above 0' } },
  ]);
});

it('is down while the backend is, without naming it', async () => {
  const { health } = await start('outage', false);
  await redis.kill();
  expect(await health()).toEqual([
    503,
    { queue: { status: 'down', message: 'The queue did not answer' } },
  ]);
  await redis.restart();
  await eventually(async () => expect((await health())[0]).toBe(200));
});
