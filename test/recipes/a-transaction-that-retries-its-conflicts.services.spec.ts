import { ConflictException } from '@nestjs/common';
import { eventually } from '../deferred/queue-app.js';
import { boot } from '../support/apps.js';
import { Bank } from './a-transaction-that-retries-its-conflicts.js';
import { startDatabase, type Database } from './database.js';

let database: Database;

beforeAll(async () => {
  const columns = { id: { type: String, primary: true }, balance: { type: Number } };
  database = await startDatabase({ name: 'account', columns });
});
afterAll(() => database.stop());

async function start() {
  await database.db.query("TRUNCATE account; INSERT INTO account VALUES ('a', 100), ('b', 0)");
  const { app, metrics } = await boot({ imports: [database.module], providers: [Bank] });
  return {
    transfer: () => app.get(Bank).transfer('a', 'b', 60),
    counts: () => metrics.get('Bank.transfer'),
  };
}

async function balances() {
  const rows = await database.db.query('SELECT balance FROM account ORDER BY id');
  return rows.map(({ balance }) => balance);
}

const untilWaiting = (count: number) =>
  eventually(async () =>
    expect(await database.db.query('SELECT 1 FROM pg_locks WHERE NOT granted')).toHaveLength(count),
  );

/** Commits a withdrawal once `transfer` has read the old balance and waits for the row. */
async function overtake(transfer: () => Promise<void>, cents: number) {
  const { db } = database;
  const [outcome] = await db.transaction(async (rival) => {
    await rival.decrement('account', { id: 'a' }, 'balance', cents);
    const outcome = transfer().catch((error) => error);
    await untilWaiting(1);
    return [outcome];
  });
  return outcome;
}

it('runs the whole transaction again after a serialization failure', async () => {
  const { transfer, counts } = await start();
  expect(await overtake(transfer, 10)).toBeUndefined();
  expect(await balances()).toEqual([30, 60]);
  expect(counts().attempts).toBe(2);
});

it('checks the balance afresh, and does not retry its own refusal', async () => {
  const { transfer, counts } = await start();
  expect(await overtake(transfer, 50)).toBeInstanceOf(ConflictException);
  expect(await balances()).toEqual([50, 0]);
  expect(counts().attempts).toBe(2);
});

it('runs it again after a deadlock', async () => {
  const { transfer, counts } = await start();
  const { db } = database;
  const lock = (id: string) => `SELECT 1 FROM account WHERE id = '${id}' FOR UPDATE`;
  // Both queue for the first account. The transfer gets it, and then needs the rival's.
  const both = await db.transaction(async (gate) => {
    await gate.query(lock('a'));
    const transferred = transfer();
    await untilWaiting(1);
    const rival = db.query(`SET LOCAL deadlock_timeout = '1min'; ${lock('b')}; ${lock('a')}`);
    await untilWaiting(2);
    return [transferred, rival];
  });
  await Promise.all(both);
  expect(await balances()).toEqual([40, 60]);
  expect(counts().attempts).toBe(2);
});

it('retries a connection that is lost between the two updates', async () => {
  const { transfer, counts } = await start();
  database.proxy.next(/"balance" \+/, 'dropRequest');
  await transfer();
  expect(await balances()).toEqual([40, 60]);
  expect(counts().attempts).toBe(2);
});

it('rejects, and moves the money once, when the reply to COMMIT is lost', async () => {
  const { transfer, counts } = await start();
  database.proxy.next(/COMMIT/, 'dropReply');
  await expect(transfer()).rejects.toThrow('Connection terminated');
  expect(await balances()).toEqual([40, 60]);
  expect(counts()).toMatchObject({ attempts: 1, stopped: { unsafeWrite: 1 } });
});
