import {
  isTransactionConflict,
  Retryable,
  RetryContext,
  type RetryOptions,
} from 'nestjs-retryable';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { classify } from '../../lib/classify/classify.js';
import { boot } from '../support/apps.js';
import { freePort } from '../support/free-port.js';
import { startPostgres } from '../support/postgres-server.js';
import type { TestServer } from '../support/server-process.js';
import { closeAll, closeLater, failureOf } from './loopback.js';
import { verdictOf } from './verdict.js';

interface Session {
  query(sql: string): Promise<any>;
}

let server: TestServer;
let admin: Session;

async function viaPg(url = server.url): Promise<Session> {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  closeLater(() => client.end());
  return { query: async (sql) => (await client.query(sql)).rows };
}

async function viaTypeOrm(url = server.url): Promise<Session> {
  const source = await new DataSource({ type: 'postgres', driver: pg, url }).initialize();
  closeLater(() => source.destroy());
  return source.createQueryRunner();
}

beforeAll(async () => {
  server = await startPostgres();
}, 120_000);
afterAll(() => server.stop());
beforeEach(async () => {
  admin = await viaPg();
  await admin.query(`
    drop table if exists account;
    create table account (id int primary key, balance int);
    insert into account values (1, 100), (2, 100)`);
});
afterEach(closeAll);

const add = (id: number, amount: number) =>
  `update account set balance = balance + ${amount} where id = ${id}`;
const balances = async () =>
  (await admin.query('select balance from account order by id')).map((row) => row.balance);

/**
 * Locks account 2, and asks for account 1 once `victim` holds it. The victim is the one to find the
 * deadlock, when it asks for account 2.
 */
async function rivalOf(victim: Session) {
  await victim.query("set deadlock_timeout = '20ms'");
  const rival = await viaPg();
  await rival.query(`set deadlock_timeout = '1h'; begin; ${add(2, 0)}`);
  return async function closeCycle() {
    void RetryContext.detached(() => rival.query(`${add(1, 0)}; commit`)).catch(() => {});
    while ((await admin.query('select from pg_locks where not granted')).length === 0);
  };
}

describe.each([
  ['pg', viaPg],
  ['TypeORM', viaTypeOrm],
])('through %s', (name, connect) => {
  const kindOf = async (work: Promise<unknown>) => classify(await failureOf(work)).kind;

  it('a deadlock is a conflict, and so is the next statement', async () => {
    const session = await connect();
    const closeCycle = await rivalOf(session);
    await session.query(`begin; ${add(1, 1)}`);
    await closeCycle();
    expect(await kindOf(session.query(add(2, 1)))).toBe('conflict');
    expect(await kindOf(session.query('select 1'))).toBe('conflict');
  });

  it('a serialization failure is a conflict, on a statement and on commit', async () => {
    const [first, second] = [await connect(), await connect()];
    const begin = 'begin isolation level serializable; select sum(balance) from account';
    await first.query(begin);
    await admin.query(add(1, 1));
    expect(await kindOf(first.query(add(1, 1)))).toBe('conflict');
    await first.query(`rollback; ${begin}; ${add(1, 1)}`);
    await second.query(`${begin}; ${add(2, 1)}; commit`);
    expect(await kindOf(first.query('commit'))).toBe('conflict');
  });

  it.each([
    ['insert into account values (1, 0)', 'permanent'],
    ['select 1 / 0', 'permanent'],
    ['select from missing', 'permanent'],
    ['set statement_timeout = 10; select pg_sleep(20)', 'transient'],
    ["do $$ begin raise 'no'; end $$", 'unknown'],
  ])('%s is %s', async (sql, kind) => {
    expect(await kindOf((await connect()).query(sql))).toBe(kind);
  });

  it('a terminated backend is transient', async () => {
    const session = await connect();
    expect(await kindOf(session.query('select pg_terminate_backend(pg_backend_pid())'))).toBe(
      'transient',
    );
    await failureOf(session.query('select 1'));
    // TypeORM says only that the runner was released, as it does after a bug.
    expect(await kindOf(session.query('select 1'))).toBe(name === 'pg' ? 'transient' : 'unknown');
  });

  it('a server that is down is transient, and nothing was sent', async () => {
    const error = await failureOf(connect(`postgres://postgres@127.0.0.1:${await freePort()}/x`));
    expect(verdictOf(error)).toMatchObject({ kind: 'transient', noEffect: true });
  });
});

describe('a transfer that meets a deadlock', () => {
  async function transferUnder(options: RetryOptions) {
    const session = await viaTypeOrm();
    const closeCycle = await rivalOf(session);
    const runs = { transfer: 0, credit: 0 };

    class Bank {
      @Retryable({ backoff: 0, ...options })
      async transfer() {
        await session.query(`begin; ${add(1, -10)}`);
        if (++runs.transfer === 1) await closeCycle();
        try {
          await this.credit();
        } catch (error) {
          await session.query('rollback');
          throw error;
        }
        await session.query('commit');
      }

      @Retryable({ backoff: 0 })
      async credit() {
        runs.credit++;
        await session.query(add(2, 10));
      }
    }

    const { app } = await boot({ providers: [Bank] });
    app.useLogger(false);
    const code = await app
      .get(Bank)
      .transfer()
      .catch((error) => error.code);
    return { ...runs, code, balances: await balances() };
  }

  it('is not repeated if retryOn leaves it out', async () => {
    const expected = { transfer: 1, credit: 1, code: '40P01', balances: [100, 100] };
    expect(await transferUnder({ retryOn: 'ECONNRESET' })).toEqual(expected);
  });

  it.each<RetryOptions>([
    {},
    { retryOn: Error },
    { retryOn: () => true },
    { retryOn: 'QueryFailedError' },
    { retryAt: 'here' },
    { retryOn: isTransactionConflict },
    { retryOn: '40P01' },
  ])('is repeated whole, and only by its owner, under %p', async (options) => {
    const expected = { transfer: 2, credit: 2, code: undefined, balances: [90, 110] };
    expect(await transferUnder(options)).toEqual(expected);
  });
});
