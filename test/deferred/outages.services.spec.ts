import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { jest } from '@jest/globals';
import { Redis } from 'ioredis';
import pg from 'pg';
import { RetryContext, RetryService } from 'nestjs-retryable';
import { DeferredQueueError } from 'nestjs-retryable/deferred';
import { closeAfterTest } from '../support/apps.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import { startFreezableProxy } from './freezable-proxy.js';
import { eventually, gate, startApp } from './queue-app.js';
import { hasPostgresBackend, onRealBackends } from './real-backends.js';

const notStored = { constructor: DeferredQueueError, status: 503, mayHaveLanded: false };

/** The limit is 5 s. A timer of 6 s that is set later fires later, however slow the machine. */
const inTime = (call: Promise<unknown>) =>
  Promise.race([call, sleep(6000, 'still waiting', { ref: false })]);

const stopAfterTest = <T extends { stop(): Promise<void> }>(server: T) =>
  closeAfterTest({ ...server, close: () => server.stop() });

it('starts though no sentinel answers, and fails commands on the queue', async () => {
  const sentinel = stopAfterTest(await startRedis());
  await sentinel.kill();
  const sentinels = [{ host: '127.0.0.1', port: Number(new URL(sentinel.url).port) }];
  const module = { redis: { name: 'primary', sentinels }, worker: false };
  const { service } = await startApp(sentinel, { module });
  await expect(inTime(service.queue.getWaitingCount())).rejects.toThrow();
});

onRealBackends('an outage', (server) => {
  it('from boot fails calls in time, and they work when it is over', async () => {
    await server().kill();
    const { orders, service, runs, logs, reaches } = await startApp(server());
    await expect(inTime(orders.notify('too early'))).rejects.toMatchObject(notStored);
    await expect(inTime(service.counts())).rejects.toThrow(DeferredQueueError);
    expect(logs.filter((line) => line.includes('ECONNREFUSED'))).toHaveLength(1);
    await expect(inTime(service.queue.getWaitingCount())).rejects.toThrow();

    await server().restart();
    await eventually(() => orders.notify('after'));
    await reaches();
    expect(runs).toMatchObject([{ args: ['after'] }]);
  });

  it('mid-run fails calls in time, and a retry around one stores it once', async () => {
    const { app, orders, service, runs, reaches } = await startApp(server());
    await orders.notify('before');
    await reaches();
    await server().kill();
    await expect(service.counts()).rejects.toThrow(DeferredQueueError);
    await expect(inTime(orders.notify('during'))).rejects.toMatchObject(notStored);

    const retried = app
      .get(RetryService)
      .execute(() => orders.notify('retried'), { maxAttempts: 100, backoff: 200 });
    await sleep(1200);
    await server().restart();
    await retried;
    await reaches();
    expect(runs).toMatchObject([{ args: ['before'] }, { args: ['retried'] }]);
  });

  it('does not lose the outcome of an attempt that ends during it', async () => {
    const { opened, open } = gate();
    const { orders, runs, reaches } = await startApp(server(), {
      deferred: { backoff: '1h' },
      work: (error) => opened.then(() => error && Promise.reject(error)),
    });
    await orders.notify(undefined);
    await orders.notify({ status: 503 });
    await orders.notify({ status: 404 });
    await eventually(() => expect(runs).toHaveLength(3));
    await server().kill();
    open();
    await sleep(300);
    await server().restart();
    await reaches({ delayed: 1, deadLetters: 1 });
    expect(runs).toHaveLength(3);
  });

  it('that is silent fails a call as one that may have landed, which is not repeated', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(server()));
    const { app, orders, runs, reaches } = await startApp(proxy.server);
    await reaches();
    proxy.freeze();
    let attempts = 0;
    const call = app.get(RetryService).execute(() => orders.notify(++attempts));
    await expect(inTime(call)).rejects.toMatchObject({ ...notStored, mayHaveLanded: true });
    expect(attempts).toBe(1);

    proxy.thaw();
    await reaches();
    await orders.notify('after');
    await reaches();
    expect(runs.filter((run) => run.args[0] === 'after')).toHaveLength(1);
  });

  it('that is silent does not hold up app.close()', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(server()));
    const { opened, open } = gate();
    const { orders, runs, close } = await startApp(proxy.server, { work: () => opened });
    await orders.notify();
    await eventually(() => expect(runs).toHaveLength(1));
    proxy.freeze();
    open();
    expect(await inTime(close())).toBeUndefined();
  });

  it('that cuts one worker off has its attempt aborted once another has the job', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(server()));
    let signal!: AbortSignal;
    const cutOff = await startApp(proxy.server, {
      module: { lease: '1s' },
      work: () => new Promise(() => (signal = RetryContext.current()!.signal)),
    });
    await cutOff.orders.notify();
    await eventually(() => expect(signal).toBeDefined());
    proxy.freeze();
    const other = await startApp(server(), { module: { queue: cutOff.queue, lease: '1s' } });
    await other.reaches();
    proxy.thaw();
    await eventually(() => expect(signal.aborted).toBe(true));
    expect(other.runs).toMatchObject([{ key: cutOff.runs[0].key }]);
    await other.reaches();
  });
});

describe('Redis', () => {
  it('gets a new connection once a call has gone unanswered, and keeps no timer of the old', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(stopAfterTest(await startRedis())));
    const { orders, reaches } = await startApp(proxy.server, { module: { worker: false } });
    await reaches();
    const [set, clear] = [
      jest.spyOn(globalThis, 'setTimeout'),
      jest.spyOn(globalThis, 'clearTimeout'),
    ];
    closeAfterTest({ close: async () => jest.restoreAllMocks() });
    proxy.strand();
    await expect(orders.notify()).rejects.toThrow(DeferredQueueError);
    await eventually(() => orders.notify(), 3000);
    await reaches({ waiting: 1 });
    // One that fired later would cut the new connection.
    const long = set.mock.results.filter((_, call) => set.mock.calls[call][1]! > 5000);
    expect(long).not.toEqual([]);
    for (const { value } of long) expect(clear.mock.calls.flat()).toContain(value);
  });

  it('keeps its keys under keyPrefix, and says that a full server stored nothing', async () => {
    const server = stopAfterTest(await startRedis());
    const redis = { host: '127.0.0.1', port: server.port, keyPrefix: 'shop:' };
    const { orders, runs, reaches, close } = await startApp(server, { module: { redis } });
    await orders.notify();
    await reaches();

    const admin = new Redis(server.url);
    const keys = await admin.keys('*');
    await admin.config('SET', 'maxmemory', '1');
    await admin.quit();
    expect(new Set(keys.map((key) => key.slice(0, 10)))).toEqual(new Set(['shop:bull:']));
    const refusal = await orders.notify('card number').catch((error) => error);
    expect(refusal).toMatchObject(notStored);
    // Nest logs an uncaught error with its causes.
    expect(inspect(refusal, { depth: 9 })).not.toContain('card number');
    expect(runs).toHaveLength(1);
    await close();
  });
});

(hasPostgresBackend ? describe : describe.skip)('PostgreSQL', () => {
  it('gets its schema from replicas that start at once, then serves a role that cannot migrate', async () => {
    const server = stopAfterTest(await startPostgres());
    const start = (user: string) => {
      const connectionString = `${server.url.replace('postgres@', `${user}@`)}?options=-c%20work_mem%3D8MB`;
      return startApp(server, { module: { postgres: { connectionString, schema: 'Jobs' } } });
    };
    async function runOne({ orders, runs, reaches, close }) {
      await orders.notify();
      await reaches();
      expect(runs).toHaveLength(1);
      await close();
    }
    await Promise.all([1, 2, 3].map(() => start('postgres').then(runOne)));

    const admin = new pg.Client(server.url);
    await admin.connect();
    await admin.query(`
      CREATE ROLE app LOGIN;
      GRANT USAGE ON SCHEMA "Jobs" TO app;
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "Jobs" TO app;
      GRANT USAGE ON ALL SEQUENCES IN SCHEMA "Jobs" TO app`);
    await admin.end();
    await runOne(await start('app'));
  }, 120_000);
});
