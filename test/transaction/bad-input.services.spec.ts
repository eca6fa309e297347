import { MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { closeLater } from '../classify/loopback.js';
import { startApp } from '../deferred/queue-app.js';
import { closeAfterTest } from '../support/apps.js';
import { startMariaDb } from '../support/mariadb-server.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { MYSQL_CLIENTS } from '../writes/sql/clients.js';
import { useDatabase } from '../writes/sql/database.js';
import { newStore, startShop } from './shop.js';
import { byHand, CLIENTS, useWay } from './ways.js';

const database = useDatabase('postgres');
const urlOf = (name: string) => database.server.url.replace(/postgres$/, name);

async function started(starting: Promise<TestServer>) {
  const server = await starting;
  closeLater(() => server.stop());
  return server;
}

let twin: TestServer;
beforeAll(async () => {
  twin = await started(startPostgres());
  for (const name of ['bare', 'furnished']) await database.admin(`create database ${name}`);
}, 120_000);

type Join = (work: () => unknown) => PromiseLike<unknown>;

/** Gives a check that a job and a record are both refused, and that nothing is stored. */
async function start(alsoAt: string[] = []) {
  const { orders, reaches, queue } = await startApp(database.server, { module: { worker: false } });
  const { store, table } = newStore(database.server.url);
  const pay = await startShop({ store });
  const checks = [reaches];
  for (const url of alsoAt) {
    const other = await startApp({ ...database.server, url }, { module: { worker: false, queue } });
    await other.reaches();
    checks.push(other.reaches);
    await (
      await startShop({ store: newStore(url, table).store })
    )('first', () => {});
  }
  return async (join: Join, cause: string) => {
    let runs = 0;
    const run = () => runs++;
    await expect(join(() => orders.notify())).rejects.toThrow(cause);
    await expect(join(() => pay('k', run))).rejects.toThrow(cause);
    await expect(pay('k', () => join(run))).rejects.toThrow(cause);
    expect(runs).toBe(0);
    for (const check of checks) await check();
  };
}

describe.each(CLIENTS)('a handle of %s', (name) => {
  const way = useWay(byHand(name), () => database.server.url);

  it('is refused if it is in no transaction, or that has ended', async () => {
    const refuses = await start();
    const { ended } = await way.joined((tx) => ({ ended: tx.handle }));
    for (const handle of [way.client.handle, ended])
      await refuses((work) => joinTransaction(handle, work), 'is in no transaction');
  });

  it('is refused on another database, whether or not that has our tables', async () => {
    const refuses = await start([urlOf('furnished'), twin.url]);
    for (const url of [urlOf('bare'), urlOf('furnished'), twin.url]) {
      const other = closeAfterTest(await byHand(name)(url));
      await refuses((work) => other.joined(work), 'is on another database');
    }
  });
});

describe('joinTransaction', () => {
  const way = useWay(byHand('pg'), () => database.server.url);

  it('refuses what is no known handle', async () => {
    const refuses = await start();
    for (const handle of [undefined, null, 'tx', {}, { query() {} }, Promise.resolve()])
      await refuses(
        (work) => joinTransaction(handle as object, work),
        'not that of a known client',
      );
  });

  it('refuses a transaction on MariaDB', async () => {
    const client = closeAfterTest(await MYSQL_CLIENTS.TypeORM((await started(startMariaDb())).url));
    const refuses = await start();
    await refuses(
      (work) => client.transaction((tx) => joinTransaction(tx.handle, work)),
      'is on another database',
    );
  }, 120_000);

  it('refuses a job for a queue on Redis', async () => {
    const { orders, runs, reaches } = await startApp(await started(startRedis()));
    await expect(way.joined(() => orders.notify())).rejects.toThrow('its queue is on Redis');
    await reaches();
    expect(runs).toEqual([]);
  });

  it('refuses a store that is not on PostgreSQL, at start-up', async () => {
    const store = new MemoryIdempotencyStore();
    await expect(startShop({ store })).rejects.toThrow('Use a PostgresIdempotencyStore');
    await expect(startShop({ store, transaction() {} }, [])).rejects.toThrow(
      'Only a PostgresIdempotencyStore',
    );
  });

  it("passes on the server's word for a role without grants, and works once it has them", async () => {
    const { orders, reaches } = await startApp(database.server, { module: { worker: false } });
    await database.admin('create role clerk login');
    const url = database.server.url.replace('postgres@', 'clerk@');
    const clerk = closeAfterTest(await byHand('pg')(url));
    await expect(clerk.joined(() => orders.notify())).rejects.toThrow('permission denied');
    await database.admin(`
      grant usage on schema bullmq to clerk;
      grant select, insert, update, delete on all tables in schema bullmq to clerk;
      grant usage on all sequences in schema bullmq to clerk`);
    await clerk.joined(() => orders.notify());
    await reaches({ waiting: 1 });
  });
});
