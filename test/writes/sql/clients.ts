import { promisify } from 'node:util';
import { EntitySchema as MikroSchema, MikroORM } from '@mikro-orm/postgresql';
import { eq } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { pgTable, text } from 'drizzle-orm/pg-core';
import knex from 'knex';
import { Kysely, PostgresDialect, sql as kyselySql } from 'kysely';
import mysql from 'mysql2';
import pg from 'pg';
import Cursor from 'pg-cursor';
import { DataTypes, Sequelize } from 'sequelize';
import { DataSource, EntitySchema } from 'typeorm';
import { viaPrisma } from '../../classify/prisma.js';

/** Each returns what the ORM does, which may start its work only when it is awaited. */
export interface Statements {
  insert(tag: string): PromiseLike<unknown>;
  /** Looks for the entries with this tag. */
  find(tag: string): PromiseLike<unknown>;
  run(sql: string): PromiseLike<unknown>;
  /** The client's own object. */
  handle?: any;
}

/** On a pool of two connections. */
export interface Client extends Statements {
  transaction(work: (tx: Statements) => Promise<unknown>): PromiseLike<unknown>;
  close(): Promise<unknown>;
  /** What an app would have among its providers. */
  provider?: object;
}

export type Connect = (url: string) => Promise<Client>;
type Query = ((sql: string, values?: string[]) => Promise<unknown>) & { target?: object };

const ignore = () => {};

function client<Handle>(
  root: Handle,
  statements: (handle: Handle) => Statements,
  transaction: (work: (handle: any) => Promise<unknown>) => PromiseLike<unknown>,
  close: () => Promise<unknown>,
): Client {
  return {
    handle: root,
    ...statements(root),
    transaction: (work) => transaction((handle) => work({ handle, ...statements(handle) })),
    close,
  };
}

/** For a driver, with which the app sends `BEGIN` and `COMMIT` itself. */
function byHand(
  mark: string,
  acquire: () => Promise<{ query: Query; release(broken: boolean): void }>,
  close: () => Promise<unknown>,
  onPool?: Query,
): Client {
  async function using(work: (query: Query) => Promise<unknown>, cleanUp: string) {
    const connection = await acquire();
    let broken = false;
    try {
      return await work(connection.query);
    } catch (error) {
      await connection.query(cleanUp).catch(() => (broken = true));
      throw error;
    } finally {
      connection.release(broken);
    }
  }
  return client<Query>(
    onPool ?? ((sql, values) => using((query) => query(sql, values), 'select 1')),
    (query) => ({
      handle: query.target,
      insert: (tag) => query(`insert into entry (tag) values (${mark})`, [tag]),
      find: (tag) => query(`select * from entry where tag = ${mark}`, [tag]),
      run: (sql) => query(sql),
    }),
    (work) =>
      using(async (query) => {
        await query('begin');
        await work(query);
        await query('commit');
      }, 'rollback'),
    close,
  );
}

export function pgPool(url: string, options: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: url, max: 2, ...options });
  return pool.on('error', ignore).on('connect', (each) => each.on('error', ignore));
}

function viaPg(queryOn: (target: any) => Query, { usesPool = true } = {}): Connect {
  return async (url) => {
    const pool = pgPool(url);
    const on = (target: object) => Object.assign(queryOn(target), { target });
    const acquire = async () => {
      const connection = await pool.connect();
      return { query: on(connection), release: (broken) => connection.release(broken) };
    };
    return byHand('$1', acquire, () => pool.end(), usesPool ? on(pool) : undefined);
  };
}

function viaMysql2(queryOn: (target: any) => Query): Connect {
  return async (url) => {
    const pool = mysql.createPool({ uri: url, connectionLimit: 2 });
    const acquire = async () => {
      const connection = await promisify(pool.getConnection.bind(pool))();
      const release = (broken) => (broken ? connection.destroy() : connection.release());
      return { query: queryOn(connection), release };
    };
    return byHand('?', acquire, () => pool.promise().end(), queryOn(pool));
  };
}

const withPromises =
  (target: any): Query =>
  (sql, values) =>
    target.query(sql, values);

const withCallbacks =
  (target: any): Query =>
  (sql, values) =>
    promisify(target.query).call(target, sql, values);

export const Entry = new EntitySchema<{ id: number; tag: string }>({
  name: 'entry',
  columns: { id: { type: 'int', primary: true, generated: true }, tag: { type: 'varchar' } },
});

export function dataSource(url: string) {
  const shared = { url, entities: [Entry], poolSize: 2 };
  return new DataSource(
    url.startsWith('mysql')
      ? { ...shared, type: 'mariadb', driver: mysql }
      : { ...shared, type: 'postgres', driver: pg },
  ).initialize();
}

const viaTypeOrm: Connect = async (url) => {
  const source = await dataSource(url);
  return client(
    source.manager,
    (manager) => ({
      insert: (tag) => manager.insert(Entry, { tag }),
      find: (tag) => manager.findBy(Entry, { tag }),
      run: (sql) => manager.query(sql),
    }),
    (work) => source.transaction(work),
    () => source.destroy(),
  );
};

const viaPrismaClient: Connect = async (url) => {
  const pool = pgPool(url);
  const prisma = await viaPrisma(url, pool);
  const made = client(
    prisma,
    (handle) => ({
      insert: (tag) => handle.entry.create({ data: { tag } }),
      find: (tag) => handle.entry.findMany({ where: { tag } }),
      run: (sql) => handle.$executeRawUnsafe(sql),
    }),
    (work) => prisma.$transaction(work, { maxWait: 20_000, timeout: 20_000 }),
    () => pool.end(),
  );
  return { ...made, provider: prisma };
};

const viaDrizzle: Connect = async (url) => {
  const pool = pgPool(url);
  const [db, entry] = [drizzle(pool), pgTable('entry', { tag: text() })];
  return client(
    db,
    (handle) => ({
      insert: (tag) => handle.insert(entry).values({ tag }),
      find: (tag) => handle.select().from(entry).where(eq(entry.tag, tag)),
      run: (sql) => handle.execute(sql),
    }),
    (work) => db.transaction(work),
    () => pool.end(),
  );
};

const viaKysely: Connect = async (url) => {
  const db = new Kysely<any>({ dialect: new PostgresDialect({ pool: pgPool(url) }) });
  return client(
    db,
    (handle) => ({
      insert: (tag) => handle.insertInto('entry').values({ tag }).execute(),
      find: (tag) => handle.selectFrom('entry').selectAll().where('tag', '=', tag).execute(),
      run: (sql) => kyselySql.raw(sql).execute(handle),
    }),
    (work) => db.transaction().execute(work),
    () => db.destroy(),
  );
};

const viaKnex: Connect = async (url) => {
  const log = { warn: ignore, error: ignore };
  const db = knex({ client: 'pg', connection: url, pool: { min: 0, max: 2 }, log });
  return client(
    db,
    (handle) => ({
      insert: (tag) => handle('entry').insert({ tag }),
      find: (tag) => handle('entry').where({ tag }),
      run: (sql) => handle.raw(sql),
    }),
    (work) => db.transaction(work),
    () => db.destroy(),
  );
};

const viaSequelize: Connect = async (url) => {
  const db = new Sequelize(url, { dialectModule: pg, logging: false, pool: { max: 2 } });
  const entry = db.define(
    'entry',
    { tag: DataTypes.TEXT },
    { tableName: 'entry', timestamps: false },
  );
  return client<any>(
    undefined,
    (transaction) => ({
      insert: (tag) => entry.create({ tag }, { transaction }),
      find: (tag) => entry.findAll({ where: { tag }, transaction }),
      run: (sql) => db.query(sql, { transaction }),
    }),
    (work) => db.transaction(work),
    () => db.close(),
  );
};

const viaMikroOrm: Connect = async (url) => {
  const entry = new MikroSchema<{ id: number; tag: string }>({
    name: 'Entry',
    properties: { id: { type: 'number', primary: true }, tag: { type: 'string' } },
  });
  const orm = await MikroORM.init({
    clientUrl: url,
    entities: [entry],
    pool: { min: 0, max: 2 },
    driverOptions: { log: { warn: ignore, error: ignore } },
    allowGlobalContext: true,
  });
  return client(
    orm.em,
    (em) => ({
      insert: (tag) => em.insert(entry, { tag }),
      find: (tag) => em.find(entry, { tag }),
      run: (sql) => em.execute(sql),
    }),
    (work) => orm.em.fork().transactional(work),
    () => orm.close(),
  );
};

export const POSTGRES_CLIENTS: Record<string, Connect> = {
  pg: viaPg(withPromises),
  "pg's clients": viaPg(withPromises, { usesPool: false }),
  "pg's callbacks": viaPg(withCallbacks),
  "pg's prepared statements": viaPg(
    (target) => (text, values) => target.query({ name: text.slice(-60), text, values }),
  ),
  'pg-cursor': viaPg(
    (target) => (sql, values) =>
      sql.startsWith('select')
        ? target.query(new Cursor(sql, values)).read(1000)
        : target.query(sql, values),
    { usesPool: false },
  ),
  TypeORM: viaTypeOrm,
  Prisma: viaPrismaClient,
  Drizzle: viaDrizzle,
  Kysely: viaKysely,
  Knex: viaKnex,
  Sequelize: viaSequelize,
  MikroORM: viaMikroOrm,
};

export const MYSQL_CLIENTS: Record<string, Connect> = {
  mysql2: viaMysql2((target) => withPromises(target.promise())),
  "mysql2's callbacks": viaMysql2(withCallbacks),
  "mysql2's execute": viaMysql2(
    (target) => (sql, values) => target.promise()[values ? 'execute' : 'query'](sql, values),
  ),
  TypeORM: viaTypeOrm,
};
