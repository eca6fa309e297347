import net from 'node:net';
import { drizzle } from 'drizzle-orm/node-postgres';
import pg from 'pg';
import postgres from 'postgres';
import { startPostgres } from '../support/postgres-server.js';
import type { TestServer } from '../support/server-process.js';
import { closeAll, closeLater, listen } from './loopback.js';
import { outcomeOf, PERMANENT, RETRIED, UNSAFE } from './outcome.js';
import { viaPrisma } from './prisma.js';

let server: TestServer;
let pool: pg.Pool;

beforeAll(async () => {
  server = await startPostgres();
  pool = new pg.Pool({ connectionString: server.url });
  await pool.query(`create function fail(code text) returns int language plpgsql
    as $$ begin raise 'no' using errcode = code; end $$;
    create table result (value int)`);
}, 120_000);
afterAll(async () => {
  await pool.end();
  await server.stop();
});
afterEach(closeAll);

function viaPostgresJs(url = server.url, options: object = {}) {
  const sql = postgres(url, options);
  closeLater(() => sql.end({ timeout: 0 }));
  return sql;
}

it.each<[string, (sql: string, values: number[]) => unknown]>([
  ['pg', (sql, values) => pool.query(sql, values)],
  ['postgres.js', (sql, values) => viaPostgresJs().unsafe(sql, values)],
])('%s: the wrong number of parameters is permanent', async (_, query) => {
  const outcome = await outcomeOf(() => query('select $1::int, $2::int', [1]));
  expect(outcome).toMatchObject({ ...PERMANENT, error: { code: '08P01' } });
});

it('Prisma: so it is, like bad SQL', async () => {
  const prisma = await viaPrisma(server.url);
  for (const sql of ['select $1::int, $2::int', 'selec $1']) {
    expect(await outcomeOf(() => prisma.$queryRawUnsafe(sql, 1))).toMatchObject(PERMANENT);
  }
});

it('still retries any other 08P01, which PgBouncer sends in an outage', async () => {
  expect(await outcomeOf(() => pool.query("select fail('08P01')"))).toMatchObject(RETRIED);
});

it.each([
  ['08007', 'transaction_resolution_unknown', UNSAFE],
  ['40003', 'statement_completion_unknown', UNSAFE],
  ['25P03', 'idle_in_transaction_session_timeout', RETRIED],
  ['25P04', 'transaction_timeout', RETRIED],
])('takes %s (%s) as %j', async (code, _, expected) => {
  const raise = `insert into result values (fail('${code}'))`;
  expect(await outcomeOf(() => pool.query(raise))).toMatchObject(expected);
  expect(await outcomeOf(() => viaPostgresJs().unsafe(raise))).toMatchObject(expected);
  const prisma = await viaPrisma(server.url);
  expect(await outcomeOf(() => prisma.$executeRawUnsafe(raise))).toMatchObject(expected);
});

it("does not repeat a transaction that Drizzle's tx.rollback() has ended", async () => {
  const rollBack = () => drizzle(pool).transaction(async (tx) => tx.rollback());
  expect(await outcomeOf(rollBack)).toMatchObject(PERMANENT);
});

it('postgres.js: an undefined value is permanent, and a connect timeout transient', async () => {
  const sql = viaPostgresJs();
  expect(await outcomeOf(() => sql`select ${undefined as never}`)).toMatchObject(PERMANENT);
  const url = `postgres://postgres@127.0.0.1:${await listen(net.createServer())}`;
  const silent = () => viaPostgresJs(url, { connect_timeout: 0.02 })`select 1`;
  expect(await outcomeOf(silent)).toMatchObject(RETRIED);
});
