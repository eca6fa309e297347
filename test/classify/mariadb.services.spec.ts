import { createRequire } from 'node:module';
import { isTransactionConflict, RetryContext } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { startMariaDb } from '../support/mariadb-server.js';
import type { TestServer } from '../support/server-process.js';
import { closeAll, closeLater, failureOf } from './loopback.js';
import { outcomeOf, PERMANENT, RETRIED } from './outcome.js';
import { viaPrisma } from './prisma.js';

const mysql = createRequire(import.meta.url)('mysql2/promise');

let server: TestServer;
let admin: any;

async function connect(user = 'root') {
  const connection = await mysql.createConnection({
    uri: server.url.replace('root', user),
    multipleStatements: true,
  });
  closeLater(() => connection.destroy());
  return connection.on('error', () => {});
}

beforeAll(async () => {
  server = await startMariaDb();
}, 120_000);
afterAll(() => server.stop());
beforeEach(async () => {
  admin = await connect();
  await admin.query(`
    set global innodb_snapshot_isolation = on, global read_only = off;
    create or replace user app@'127.0.0.1' with max_user_connections 1;
    grant all on test.* to app@'127.0.0.1';
    create or replace table account (id int primary key, balance int check (balance >= 0));
    insert into account values (1, 100), (2, 100)`);
});
afterEach(closeAll);

const add = (id: number, amount: number) =>
  `update account set balance = balance + ${amount} where id = ${id}`;
const balances = async () =>
  (await admin.query('select balance from account order by id'))[0].map((row) => row.balance);

describe('a row that has changed since the snapshot (1020)', () => {
  /** Moves 10 from account 1 to 2. In its first run, someone else pays 1 into account 2. */
  async function transferring() {
    const { retry } = await boot();
    const db = await connect();
    let runs = 0;
    const transfer = async () => {
      await db.query('begin; select * from account');
      await db.query(add(1, -10));
      if (runs++ === 0) await RetryContext.detached(() => admin.query(add(2, 1)));
      await retry.execute(() => db.query(add(2, 10)), { backoff: 1 });
      await db.query('commit');
    };
    return { retry, db, transfer };
  }

  it('is not repeated outside its transaction', async () => {
    const { transfer } = await transferring();
    const error = await transfer().catch((thrown: unknown) => thrown);
    expect(await balances()).toEqual([100, 101]);
    expect(error).toMatchObject({ errno: 1020 });
  });

  it('is retried by the owner of the transaction', async () => {
    const { retry, db, transfer } = await transferring();
    // Not every server rolls back by itself.
    const orRollBack = () => transfer().finally(() => db.query('rollback'));
    await retry.execute(orRollBack, { retryOn: isTransactionConflict, backoff: 1 });
    expect(await balances()).toEqual([90, 111]);
  });

  it('is a conflict through Prisma too', async () => {
    const prisma = await viaPrisma(server.url);
    const error = await failureOf(
      prisma.$transaction(async ({ account }) => {
        await account.findMany();
        await admin.query(add(2, 1));
        await account.update({ where: { id: 2 }, data: { balance: { increment: 10 } } });
      }),
    );
    expect(isTransactionConflict(error)).toBe(true);
  });
});

const SLOW = 'set statement max_statement_time = 0.01 for select sleep(1) from account';

it("retries a user's connection limit (1226)", async () => {
  await connect('app');
  expect(await outcomeOf(() => connect('app'))).toMatchObject({
    ...RETRIED,
    error: { errno: 1226 },
  });
});

it('retries a statement timeout (1969), and a killed connection (1927)', async () => {
  const timedOut = await outcomeOf(() => admin.query(SLOW));
  expect(timedOut).toMatchObject({ ...RETRIED, error: { errno: 1969 } });
  // `KILL` is not known to be a read.
  const kill = async () => (await connect()).query('kill connection_id()');
  const killed = await outcomeOf(kill, { idempotent: true });
  expect(killed).toMatchObject({ ...RETRIED, error: { errno: 1927 } });
});

it('retries a server that is read-only (1290)', async () => {
  await admin.query('set global read_only = on');
  const db = await connect('app');
  const outcome = await outcomeOf(() => db.query(add(1, 1)));
  expect(outcome).toMatchObject({ ...RETRIED, error: { errno: 1290 } });
});

it('does not retry the wrong number of parameters', async () => {
  expect(await outcomeOf(() => admin.execute('select ?, ?', [1]))).toMatchObject(PERMANENT);
});

it('runs bad SQL through Prisma once, and retries its timeout', async () => {
  const prisma = await viaPrisma(server.url);
  const run = (sql: string) => outcomeOf(() => prisma.$queryRawUnsafe(sql));
  for (const sql of [
    'selec 1',
    'select * from nowhere',
    'select nothing from account',
    'select nothing()',
    'select ?',
    'insert into account values (1, 1)',
    add(1, -500),
  ]) {
    expect({ sql, ...(await run(sql)) }).toMatchObject({ sql, ...PERMANENT });
  }
  expect(await run(SLOW)).toMatchObject(RETRIED);
});
