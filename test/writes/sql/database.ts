import mysql from 'mysql2/promise';
import { RetryContext, type RetryModuleOptions, type RetryOptions } from 'nestjs-retryable';
import pg from 'pg';
import { closeAll, closeLater } from '../../classify/loopback.js';
import { boot } from '../../support/apps.js';
import { startFaultyProxy } from '../../support/faulty-proxy.js';
import { startMariaDb } from '../../support/mariadb-server.js';
import { startPostgres } from '../../support/postgres-server.js';
import type { TestServer } from '../../support/server-process.js';

export type Dialect = 'postgres' | 'mysql';
export type Database = ReturnType<typeof useDatabase>;

export const COMMIT = /\bcommit\b/i;
export const insert = (tag: string, table = 'entry') =>
  `insert into ${table} (tag) values ('${tag}')`;
export const credit = (id: number) => `update account set balance = balance + 1 where id = ${id}`;
export const unavailable = () => Object.assign(new Error('Unavailable'), { status: 503 });

async function connect(dialect: Dialect, url: string): Promise<(sql: string) => Promise<any>> {
  if (dialect === 'mysql') {
    const connection = await mysql.createConnection({ uri: url, multipleStatements: true });
    closeLater(() => connection.end());
    return async (sql) => (await connection.query(sql))[0];
  }
  const client = new pg.Client(url);
  await client.connect();
  closeLater(() => client.end());
  return async (sql) => (await client.query(sql)).rows;
}

/** A server for this file's tests, behind a faulty proxy. Each test begins with no entries. */
export function useDatabase(dialect: Dialect) {
  const database = {
    dialect,
    server: undefined as unknown as TestServer,
    proxy: undefined as unknown as Awaited<ReturnType<typeof startFaultyProxy>>,
    /** These two go round the proxy. */
    admin: undefined as unknown as (sql: string) => Promise<any>,
    rival: undefined as unknown as (sql: string) => Promise<any>,

    async tags(this: void, table = 'entry'): Promise<string[]> {
      return (await database.admin(`select tag from ${table}`)).map(({ tag }) => tag).sort();
    },

    /** Locks account 2. The function asks for account 1, whose holder is then a deadlock's victim. */
    async prepareDeadlock() {
      // MariaDB picks the transaction that has changed less, and PostgreSQL the first to look.
      const ballast = Array(20).fill(credit(2)).join(';');
      await database.rival(`begin; ${ballast}`);
      let finished: Promise<unknown> | undefined;
      return {
        finished: () => finished,
        async closeCycle() {
          finished = RetryContext.detached(() => database.rival(`${credit(1)}; rollback`));
          if (dialect === 'mysql') return;
          while ((await database.admin('select from pg_locks where not granted')).length === 0);
        },
      };
    },
  };

  beforeAll(async () => {
    const server = await (dialect === 'mysql' ? startMariaDb() : startPostgres());
    closeLater(() => server.stop());
    const proxy = await startFaultyProxy(server);
    closeLater(() => proxy.close());
    const [admin, rival] = [await connect(dialect, server.url), await connect(dialect, server.url)];
    Object.assign(database, { server, proxy, admin, rival });
    await admin(`
      create table entry (id serial primary key, tag varchar(50));
      create table audit_log (tag varchar(50));
      create table account (id int primary key, balance int);
      insert into account values (1, 0), (2, 0)`);
    if (dialect === 'mysql') return admin('set global innodb_flush_log_at_trx_commit = 0');
    await admin(`
      alter database postgres set deadlock_timeout = '20ms';
      alter database postgres set synchronous_commit = off`);
    await rival("set deadlock_timeout = '1h'");
  }, 120_000);
  afterAll(closeAll);
  beforeEach(() => database.admin('delete from entry; delete from audit_log'));
  afterEach(() => {
    if (database.proxy.clear() > 0) throw new Error('A planned fault did not strike');
  });
  return database;
}

export interface Outcome {
  runs: number;
  error: any;
}

/** Starts an app. `call` runs work as a retried call, and `settled` waits for abandoned attempts. */
export async function startApp(options: RetryModuleOptions = {}, client: object = {}) {
  const providers = [{ provide: 'client', useValue: client }];
  const { app, retry } = await boot(
    { providers },
    { defaults: { backoff: 1, budget: false }, ...options },
  );
  app.useLogger(false);
  const attempts: unknown[] = [];

  async function call(work: (run: number) => unknown, policy: RetryOptions = {}) {
    const outcome: Outcome = { runs: 0, error: undefined };
    const attempt = () => {
      const result = work(++outcome.runs);
      if (result instanceof Promise) attempts.push(result);
      return result;
    };
    await retry.execute(attempt, policy).catch((error) => (outcome.error = error));
    return outcome;
  }

  return { retry, call, settled: () => Promise.allSettled(attempts) };
}

export const succeededOn = (runs: number) => ({ runs, error: undefined });
export const failedOn = (runs: number) => ({ runs, error: expect.anything() });

/** Holds an attempt back until the test lets it go on. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
