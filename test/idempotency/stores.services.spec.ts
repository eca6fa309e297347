import { Injectable } from '@nestjs/common';
import { Queue, Worker, type Job } from 'bullmq';
import { Redis } from 'ioredis';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Idempotent,
  PostgresIdempotencyStore,
  RedisIdempotencyStore,
  type IdempotencyStore,
} from 'nestjs-retryable/idempotency';
import pg from 'pg';
import { closeAfterTest } from '../support/apps.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { start } from './apps.js';
import { startReplica } from './replicas.js';
import { storeContract } from './store-contract.js';

let server: TestServer;
let runs: number;

@Injectable()
class Billing {
  @Idempotent({ key: (id) => id })
  async charge(_id: string) {
    return ++runs;
  }

  @Idempotent({ key: (job: Job) => job.id! })
  async process(_job: Job, _token?: string) {
    return ++runs;
  }
}

const billingOn = async (store: IdempotencyStore, storeTimeout = '20s') =>
  (await start({ providers: [Billing] }, { store, storeTimeout })).get(Billing);

function connectRedis() {
  const client = new Redis(server.url).on('error', () => {});
  closeAfterTest({ close: async () => client.disconnect() });
  return client;
}

function connectPostgres(config: pg.PoolConfig = {}) {
  const pool = new pg.Pool({
    host: '127.0.0.1',
    port: server.port,
    user: 'postgres',
    database: 'postgres',
    ...config,
  });
  closeAfterTest({ close: () => pool.end() });
  return pool.on('error', () => {});
}

function useServer(startServer: () => Promise<TestServer>) {
  beforeAll(async () => void (server = await startServer()));
  afterAll(() => server.stop());
  beforeEach(() => void (runs = 0));
}

function sharedStoreContract(connect: () => IdempotencyStore) {
  storeContract(connect);

  it('runs the method once for 200 concurrent duplicates across two processes', async () => {
    const replicas = await Promise.all([
      startReplica(server.url, '30s'),
      startReplica(server.url, '30s'),
    ]);
    const burst = () => Array.from({ length: 200 }, (_, i) => replicas[i % 2].post('burst'));
    const countRuns = () => replicas[0].runs + replicas[1].runs;
    let answered = 0;
    const firsts = burst().map((request) => request.finally(() => answered++));
    for (let waits = 0; answered + countRuns() < 200 && waits < 2000; waits++) await sleep(10);
    for (const replica of replicas) replica.finish();

    const [winner, ...others] = (await Promise.all(firsts)).sort((a, b) => a.status - b.status);
    expect(winner.status).toBe(201);
    expect(others.map(({ status }) => status)).toEqual(Array(199).fill(409));
    expect(await Promise.all(burst())).toEqual(Array(200).fill(winner));
    expect(countRuns()).toBe(1);
  }, 60_000);

  it('runs the method again once the lease of a killed holder ends', async () => {
    const [holder, other] = await Promise.all([
      startReplica(server.url, '2s'),
      startReplica(server.url, '2s'),
    ]);
    const lost = holder.post('crash').catch(() => 'lost');
    await holder.began;
    await holder.kill();
    void other.began.then(other.finish);
    let response = await other.post('crash');
    for (let tries = 0; response.status === 409 && tries < 200; tries++) {
      response = await sleep(100).then(() => other.post('crash'));
    }
    expect([await lost, response]).toEqual(['lost', { status: 201, text: `{"pid":${other.pid}}` }]);
  }, 60_000);

  it('serves a burst that takes the server longer than storeTimeout', async () => {
    const billing = await billingOn(connect(), '500ms');
    const calls = Array.from({ length: 10_000 }, (_, i) => billing.charge(`burst ${i}`));
    const refused = (await Promise.allSettled(calls)).filter(({ status }) => status === 'rejected');
    expect([refused.length, runs]).toEqual([0, 10_000]);
  }, 180_000);

  it('refuses calls while the server is down, and has lost no record when it is back', async () => {
    const store = connect();
    const billing = await billingOn(store);
    await billing.charge('before');
    await server.kill();
    await expect((await billingOn(store, '100ms')).charge('during')).rejects.toMatchObject({
      reason: 'storeUnavailable',
    });
    await server.restart();
    expect(await billing.charge('before')).toBe(1);
    expect(await billing.charge('during')).toBe(2);
  });
}

describe('RedisIdempotencyStore', () => {
  useServer(() => startRedis({ aofAlways: true }));
  sharedStoreContract(() => new RedisIdempotencyStore(connectRedis()));

  it('refuses new keys when Redis is full, and still replays', async () => {
    const client = connectRedis();
    const billing = await billingOn(new RedisIdempotencyStore(client));
    await billing.charge('old');
    await client.config('SET', 'maxmemory', '1');
    try {
      await expect(billing.charge('new')).rejects.toMatchObject({ reason: 'storeUnavailable' });
      expect([await billing.charge('old'), runs]).toEqual([1, 1]);
    } finally {
      await client.config('SET', 'maxmemory', '0');
    }
  });

  it('keeps each prefix apart', async () => {
    for (const prefix of ['a:', 'b:']) {
      await (await billingOn(new RedisIdempotencyStore(connectRedis(), { prefix }))).charge('same');
    }
    expect(runs).toBe(2);
  });

  it('knows a BullMQ job that is delivered again', async () => {
    const billing = await billingOn(new RedisIdempotencyStore(connectRedis()));
    const connection = { host: '127.0.0.1', port: server.port };
    const results: number[] = [];
    const processor = async (job: Job, token?: string) => {
      const result = await billing.process(job, token).catch((error) => error.reason);
      if (results.push(result) === 1) throw new Error('The acknowledgement was lost');
    };
    const completed = once(
      closeAfterTest(new Worker('jobs', processor, { connection })),
      'completed',
    );
    await closeAfterTest(new Queue('jobs', { connection })).add(
      'charge',
      { order: 7 },
      // After a pause the job is fetched under a new token.
      { attempts: 2, backoff: 20 },
    );
    await completed;
    expect(results).toEqual([1, 1]);
  });
});

describe('PostgresIdempotencyStore', () => {
  useServer(startPostgres);
  sharedStoreContract(() => new PostgresIdempotencyStore(connectPostgres()));

  describe('where transactions are serializable by default', () => {
    const options = '-c default_transaction_isolation=serializable';
    storeContract(() => new PostgresIdempotencyStore(connectPostgres({ options })));
  });

  it('creates its table when many replicas start at once', async () => {
    const pools = Array.from({ length: 12 }, () => connectPostgres({ max: 1 }));
    await Promise.all(pools.map((pool) => pool.query('SELECT 1')));
    for (let round = 0; round < 10; round++) {
      const stores = pools.map(
        (pool) => new PostgresIdempotencyStore(pool, { table: `race_${round}` }),
      );
      const found = await Promise.all(
        stores.map((store, i) => store.put('id', `${i}`, `${i}`, 60_000)),
      );
      expect(found.filter((record) => record === undefined)).toHaveLength(1);
    }
  });

  it('uses a table that exists with no right to create one, even under a reserved name', async () => {
    const admin = connectPostgres();
    const options = { table: 'user.order' };
    await admin.query('CREATE SCHEMA "user"');
    await new PostgresIdempotencyStore(admin, options).clearExpired();
    await admin.query(`
      CREATE ROLE app LOGIN;
      GRANT USAGE ON SCHEMA "user" TO app;
      GRANT SELECT, INSERT, UPDATE, DELETE ON "user"."order" TO app`);
    const billing = await billingOn(
      new PostgresIdempotencyStore(connectPostgres({ user: 'app' }), options),
    );
    expect([await billing.charge('a'), await billing.charge('a')]).toEqual([1, 1]);
  });

  it('goes on when its session is swapped, as behind PgBouncer', async () => {
    const pool = connectPostgres({ max: 1 });
    const billing = await billingOn(new PostgresIdempotencyStore(pool));
    await billing.charge('swapped');
    await pool.query('DISCARD ALL');
    expect([await billing.charge('swapped'), await billing.charge('next')]).toEqual([1, 2]);
  });

  it('clears any number of expired rows, from two replicas at once', async () => {
    const pool = connectPostgres();
    const store = new PostgresIdempotencyStore(pool, { table: 'old' });
    await store.put('live', 'a', 'a', 60_000);
    await pool.query(`INSERT INTO old SELECT n, 'x', now() FROM generate_series(1, 4500) n`);
    await Promise.all([store.clearExpired(), store.clearExpired()]);
    expect((await pool.query('SELECT id FROM old')).rows).toEqual([{ id: 'live' }]);
  });
});
