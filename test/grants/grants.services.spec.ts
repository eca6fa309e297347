// The .sql files are the manual's, word for word.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Injectable, NotFoundException } from '@nestjs/common';
import { runMigrations } from 'bullmq';
import { RetryContext } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { joinTransaction } from 'nestjs-retryable/transaction';
import pg from 'pg';
import { startApp } from '../deferred/queue-app.js';
import { boot } from '../support/apps.js';
import { startPostgres } from '../support/postgres-server.js';
import type { TestServer } from '../support/server-process.js';

const sql = (name: string) => readFileSync(new URL(`${name}.sql`, import.meta.url), 'utf8');

let server: TestServer;
let owner: pg.Pool;
let app: pg.Pool;

const urlOf = (role: string) => server.url.replace('postgres@', `${role}@`);
const startAs = (role: string, setup: Parameters<typeof startApp>[1]) =>
  startApp({ ...server, url: urlOf(role) }, setup);

beforeAll(async () => {
  server = await startPostgres();
  const superuser = new pg.Pool({ connectionString: server.url });
  await superuser.query(`
    CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; CREATE ROLE worker LOGIN;
    ALTER DATABASE postgres OWNER TO owner;
    ALTER SCHEMA public OWNER TO owner;
    REVOKE CREATE ON SCHEMA public FROM PUBLIC`);
  await superuser.end();
  [owner, app] = ['owner', 'app'].map((role) => new pg.Pool({ connectionString: urlOf(role) }));
}, 120_000);

afterAll(async () => {
  await Promise.all([owner.end(), app.end()]);
  await server.stop();
});

beforeEach(() =>
  owner.query('DROP SCHEMA IF EXISTS bullmq CASCADE; DROP TABLE IF EXISTS idempotency_records'),
);

async function migrate() {
  const client = await owner.connect();
  await runMigrations(client, 'bullmq');
  client.release();
  for (const name of ['storing', 'worker', 'records']) await owner.query(sql(name));
}

async function inTransaction<T>(work: () => Promise<T>) {
  const client = await app.connect();
  try {
    await client.query('BEGIN');
    const result = await joinTransaction(client, work);
    await client.query('COMMIT');
    return result;
  } finally {
    client.release(true);
  }
}

it('stores nothing before the migration, and says why; then needs no restart', async () => {
  const { orders, service } = await startAs('app', { module: { worker: false } });
  await expect(inTransaction(() => orders.notify())).rejects.toMatchObject({
    name: 'DeferredQueueError',
    cause: { message: expect.stringContaining('permission denied for database') },
  });
  await migrate();
  await inTransaction(() => orders.notify());
  expect(await service.counts()).toMatchObject({ waiting: 1 });
});

describe('the storing side', () => {
  /** Gives what was logged. */
  async function store() {
    // BullMQ deletes old events with every 256th, once there have been 10,000.
    await owner.query(`SELECT setval('bullmq.event_seq', 256 * 100 - 1)`);
    const { orders, reaches, close, logs } = await startAs('app', { module: { worker: false } });
    await inTransaction(() => orders.notify());
    await orders.notify();
    await reaches({ waiting: 2 }, 0);
    await close();
    return logs;
  }

  it('stores jobs in a transaction and outside one, and counts them', async () => {
    await migrate();
    expect(await store()).toEqual([]);
  });

  it('needs each of its grants', async () => {
    await migrate();
    const unneeded: string[] = [];
    for (const [, rights, objects] of sql('storing').matchAll(/GRANT (.+) ON (.+) TO/g)) {
      for (const right of rights.split(', ')) {
        for (const object of objects.split(', ')) {
          await owner.query(`REVOKE ${right} ON ${object} FROM app`);
          const faults = await store().catch((error) => [error.message, error.cause?.message]);
          if (!faults.join().includes('permission denied')) unneeded.push(`${right} ${object}`);
          await owner.query(sql('storing'));
        }
      }
    }
    expect(unneeded).toEqual([]);
  });
});

it('lets a worker retry, take over a stalled job, and keep and mend dead letters', async () => {
  await migrate();
  const caller = await startAs('app', { module: { worker: false } });
  await inTransaction(async () => {
    for (const what of ['stalled', 'flaky', 'missing']) await caller.orders.notify(what);
  });
  // As a worker that died leaves it.
  await owner.query(`
    UPDATE bullmq.job SET state = 'active', lock_token = '${randomUUID()}', locked_until_ms = 1
    WHERE data->>'args' LIKE '%stalled%'`);
  const { service, runs, deadLetter, reaches, logs } = await startAs('worker', {
    module: { queue: caller.queue, lease: '4s' },
    work(what) {
      if (what === 'missing') throw new NotFoundException();
      if (RetryContext.current()!.attempt === 1) throw new Error('Down');
    },
  });
  const { id } = await deadLetter();
  expect(await service.retry(id)).toBe(true);
  await deadLetter();
  expect(await service.remove(id)).toBe(true);
  await reaches();
  expect(runs.map(({ args }) => args[0] as string).sort()).toEqual(
    ['flaky', 'missing', 'stalled'].flatMap((what) => [what, what]),
  );
  expect(logs.join()).not.toContain('The backend reports');
});

it('lets the store keep, free and clear records, in a transaction and around one', async () => {
  await migrate();
  let runs = 0;
  @Injectable()
  class Billing {
    @Idempotent({ key: (id) => id, transactional: true })
    async charge(id: string) {
      runs++;
      if (id === 'failing') throw new Error('Down');
      return id === 'around' ? inTransaction(async () => id) : id;
    }
  }
  const store = new PostgresIdempotencyStore(app);
  const imports = [IdempotencyModule.forRoot({ store, scope: 'shared' })];
  const billing = (await boot({ imports, providers: [Billing] })).app.get(Billing);

  for (const _ of ['first', 'duplicate']) {
    expect(await inTransaction(() => billing.charge('inside'))).toBe('inside');
    expect(await billing.charge('around')).toBe('around');
    await expect(billing.charge('failing')).rejects.toThrow('Down');
  }
  expect(runs).toBe(4);
  await owner.query('UPDATE idempotency_records SET expires_at = now()');
  await store.clearExpired();
  expect((await owner.query('SELECT FROM idempotency_records')).rowCount).toBe(0);
});
