import { randomUUID } from 'node:crypto';
import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Retryable, RetryContext } from 'nestjs-retryable';
import pg from 'pg';
import { closeLater } from '../classify/loopback.js';
import { eventually, gate, startApp } from '../deferred/queue-app.js';
import { closeAfterTest } from '../support/apps.js';
import { startPgBouncer } from '../support/pgbouncer-server.js';
import type { TestServer } from '../support/server-process.js';
import { COMMIT, useDatabase } from '../writes/sql/database.js';
import { byHand, CONFLICT, LEVELS, rolledBack, useWay, WAYS, WAYS_BY_OPTION } from './ways.js';

const AWKWARD = [
  `it's "quoted"; -- /* $$`,
  '\\ \\\\ \\x27 \\u0000 \\',
  '? ?? \\? $1 $& :name ::text @name',
  'nul \0, half \ud83d, whole 🎉\r\n',
  "'); delete from entry; commit; --",
  "a?'\\$".repeat(200_000),
];

const database = useDatabase('postgres');
const newSchema = () => `Jobs_${randomUUID().slice(0, 8)}`;
const inSchema = (schema: string) => ({ connectionString: database.server.url, schema });

let bouncer: TestServer;
beforeAll(async () => {
  bouncer = await startPgBouncer(database.server, { poolSize: 2 });
  closeLater(() => bouncer.stop());
});
afterEach(() => void jest.restoreAllMocks());

describe.each(WAYS)('@Deferred in a transaction of %s', (_, open) => {
  const way = useWay(open, () => database.proxy.url);
  const start = (module = {}, providers: any[] = []) =>
    startApp(database.server, { module: { ...way.options, ...module }, providers });

  it('runs only after the commit, at each isolation level, and never after a rollback', async () => {
    const { orders, runs, reaches } = await start();
    for (const level of LEVELS) {
      await rolledBack(way, () => orders.notify('rolled back'));
      await way.joined(async (tx) => {
        await tx.insert(level);
        await orders.notify(level);
        // The worker has run a later job, so it would have run this one.
        await RetryContext.detached(() => orders.notify('detached'));
        await reaches();
        expect(runs.at(-1)!.args).toEqual(['detached']);
      }, level);
      await reaches();
    }
    expect(runs.map(({ args }) => args[0])).toEqual(LEVELS.flatMap((level) => ['detached', level]));
    expect(await database.tags()).toEqual(LEVELS);
  });

  it('goes with its savepoint', async () => {
    const { orders, runs, reaches } = await start();
    await way.joined(async (tx) => {
      await orders.notify('before');
      await tx.run('savepoint mine');
      await orders.notify('undone');
      await tx.run('rollback to savepoint mine');
      await orders.notify('after');
    });
    await reaches();
    expect(runs.map(({ args }) => String(args[0])).sort()).toEqual(['after', 'before']);
  });

  it('is no write once rolled back, and is one if the commit may have happened', async () => {
    @Injectable()
    class Payments {
      attempts = 0;

      @Retryable({ backoff: 1, budget: false })
      pay(conflicts: number) {
        return way.joined(async (tx) => {
          await orders.notify();
          if (++this.attempts <= conflicts) await tx.run(CONFLICT);
        });
      }
    }
    const { app, orders, reaches } = await start({ worker: false }, [Payments]);
    const payments = app.get(Payments);
    await payments.pay(2);
    expect(payments.attempts).toBe(3);
    await reaches({ waiting: 1 });

    database.proxy.next(COMMIT, 'dropReply');
    await expect(payments.pay(0)).rejects.toThrow();
    expect(payments.attempts).toBe(4);
    await reaches({ waiting: 2 });
  });

  it('costs one statement', async () => {
    const { orders, queue, reaches } = await start({ worker: false });
    await way.joined(async () => {
      await orders.notify();
      // The first job opens the queue, for which BullMQ writes its version once, in the background.
      const version = `select from bullmq.meta where queue = '${queue}' and field = 'version'`;
      await eventually(async () => expect(await database.admin(version)).toHaveLength(1));
      const query = jest.spyOn(pg.Client.prototype, 'query');
      await orders.notify();
      expect(query.mock.calls).toHaveLength(1);
    });
    await reaches({ waiting: 2 });
  });

  it('carries any text whole, to a schema of its own that is not there yet', async () => {
    const schema = newSchema();
    const storing = await start({ postgres: inSchema(schema), worker: false });
    await way.joined(() => storing.orders.notify(...AWKWARD), 'serializable');
    expect(await database.admin(`select from "${schema}".job`)).toHaveLength(1);
    const { runs, reaches } = await start({ postgres: inSchema(schema), queue: storing.queue });
    await reaches();
    expect(runs.map(({ args }) => args)).toEqual([AWKWARD]);
  });

  it('is stored through PgBouncer, and leaves nothing in the session', async () => {
    const pooled = closeAfterTest(await open(bouncer.url));
    const storing = await startApp(bouncer, { module: { ...pooled.options, worker: false } });
    await rolledBack(pooled, () => storing.orders.notify('rolled back'));
    await pooled.joined(async (tx) => {
      await storing.orders.notify('committed');
      await tx.run(`insert into entry (tag)
        select name from pg_settings where source = 'session' and setting <> reset_val
        union all select name from pg_prepared_statements
        union all select pg_listening_channels()`);
    });
    expect(await database.tags()).toEqual([]);
    const { runs, reaches } = await start({ queue: storing.queue });
    await reaches();
    expect(runs.map(({ args }) => args)).toEqual([['committed']]);
  });
});

describe.each([...WAYS, ...WAYS_BY_OPTION])('a call that is not awaited, with %s', (_, open) => {
  const way = useWay(open, () => database.server.url);

  it('is stored or refused, even if its connection has gone on to another transaction', async () => {
    const { orders, reaches } = await startApp(database.server, {
      module: { ...way.options, worker: false },
    });
    const calls: Promise<string>[] = [];
    const call = () => orders.notify().then(() => 'stored', String);
    const ended = gate();
    // The first call has to wait for the queue's first connection.
    await way.joined(() => void calls.push(call(), ended.opened.then(call)));
    await rolledBack(way, () => (ended.open(), Promise.all(calls)));
    const outcomes = await Promise.all(calls);
    for (const outcome of outcomes) expect(outcome).toMatch(/^stored$|has ended/);
    await reaches({ waiting: outcomes.filter((outcome) => outcome === 'stored').length });
  });
});

describe.each([
  ['TypeORM', 'transaction'],
  ['Drizzle', 'transaction'],
  ['Knex', 'transaction'],
  ['MikroORM', 'transactional'],
])('a nested transaction of %s', (name, nest) => {
  const way = useWay(byHand(name), () => database.server.url);

  it('takes back only the jobs that were stored in it', async () => {
    const { orders, runs, reaches } = await startApp(database.server);
    await way.joined(async ({ handle }) => {
      await handle[nest](() => orders.notify('kept'));
      const undone = handle[nest](() => orders.notify('undone').then(() => Promise.reject('no')));
      await expect(undone).rejects.toBe('no');
    });
    await reaches();
    expect(runs.map(({ args }) => args)).toEqual([['kept']]);
  });
});
