import { once } from 'node:events';
import mysql from 'mysql2';
import { RetryContext } from 'nestjs-retryable';
import { closeLater, failureOf } from '../../classify/loopback.js';
import {
  credit,
  failedOn,
  insert,
  latch,
  startApp,
  succeededOn,
  unavailable,
  useDatabase,
} from './database.js';

const database = useDatabase('mysql');
const { tags } = database;

/** With callbacks and events. */
function open(): any {
  const connection = mysql.createConnection({ uri: database.proxy.url, multipleStatements: true });
  closeLater(() => connection.destroy());
  return connection.on('error', () => {});
}

const connect = () => open().promise();

async function inTurn(db: any, ...statements: string[]) {
  for (const sql of statements) await db.query(sql);
}

describe('a write', () => {
  it.each<[string, (db: any) => Promise<unknown>]>([
    ['by events', (db) => once(db.connection.query(insert('order')), 'end')],
    [
      'by a stream',
      (db) =>
        db.connection
          .query(`${insert('order')} returning id`)
          .stream()
          .toArray(),
    ],
    ['by a prepared statement', async (db) => (await db.prepare(insert('order'))).execute([])],
    [
      "from a row's listener",
      (db) =>
        new Promise((resolve) =>
          db.connection.query('select 1').on('result', () => resolve(db.query(insert('order')))),
        ),
    ],
    ['after a read in one text', (db) => db.query(`select 1; ${insert('order')}`)],
    ['before an error in one text', (db) => failureOf(db.query(`${insert('order')}; selec`))],
    [
      'that DDL has committed',
      (db) => inTurn(db, 'begin', insert('order'), 'create or replace table t (a int)', 'rollback'),
    ],
    [
      'that DDL has committed before it failed',
      async (db) => {
        await inTurn(db, 'begin', insert('order'));
        await failureOf(db.query('drop table nowhere'));
        await db.query('rollback');
      },
    ],
    [
      'that a second BEGIN has committed',
      (db) => inTurn(db, 'begin', insert('order'), 'begin', 'rollback'),
    ],
    [
      'that autocommit has committed',
      (db) => inTurn(db, 'set autocommit = 0', insert('order'), 'set autocommit = 1', 'rollback'),
    ],
    [
      'that times out in the client',
      async (db) => {
        const sql = "insert into entry (tag) select 'order' from dual where not sleep(0.1)";
        await failureOf(db.query({ sql, timeout: 10 }));
        await db.query('select 1');
      },
    ],
  ])('%s is not repeated', async (_, write) => {
    const [{ call }, db] = [await startApp(), connect()];
    await db.ping();
    const outcome = await call(() => write(db).then(() => Promise.reject(unavailable())));
    expect([outcome, await tags()]).toEqual([failedOn(1), ['order']]);
  });

  it('that a rollback cannot undo is not repeated', async () => {
    const [{ call }, db] = [await startApp(), connect()];
    await db.query('create or replace table plain (tag text) engine = MyISAM');
    const outcome = await call(async () => {
      await inTurn(db, 'begin', insert('order', 'plain'), insert('order'), 'rollback');
      throw unavailable();
    });
    expect([outcome, await tags('plain'), await tags()]).toEqual([failedOn(1), ['order'], []]);
  });

  it('is retried if its connection had ended, or ends while it is prepared', async () => {
    const [{ call }, all] = [await startApp(), [connect(), connect(), connect()]];
    await all[0].end();
    database.proxy.next(/order/, 'dropReply');
    const outcome = await call((run) => all[run - 1].execute(insert('order')));
    expect([outcome, await tags()]).toEqual([succeededOn(3), ['order']]);
  });

  it("of a superseded attempt fails unsent, and frees its pool's connection", async () => {
    const { call, settled } = await startApp();
    const pool = mysql.createPool({ uri: database.proxy.url, connectionLimit: 1 });
    closeLater(() => pool.promise().end());
    const [finished, errors] = [latch(), [] as string[]];
    const work = async (run: number) => {
      if (run === 2) return;
      await finished.opened;
      errors.push((await failureOf(pool.promise().query(insert('order')))).message);
      errors.push((await failureOf(pool.promise().execute(insert('order')))).message);
      errors.push((await once(pool.query(insert('order')) as any, 'error'))[0].message);
      await pool.promise().query('select 1');
    };
    expect(await call(work, { attemptTimeout: 50 })).toEqual(succeededOn(2));
    finished.open();
    await settled();
    expect([errors, await tags()]).toEqual([Array(3).fill(expect.stringMatching(/50 ?ms/)), []]);
  });
});

describe('a transaction', () => {
  it.each<[string, (db: any) => Promise<unknown>]>([
    ['a reset', (db) => db.reset()],
    ['a change of user', (db) => db.changeUser({})],
    ['end()', (db) => db.end()],
    ['destroy()', async (db) => db.destroy()],
    [
      'a kill',
      (db) =>
        Promise.all([
          failureOf(db.query('select sleep(5)')),
          RetryContext.detached(() => database.admin(`kill ${db.threadId}`)),
        ]),
    ],
    ['a rollback that follows a warning', (db) => inTurn(db, 'select 1 / 0', 'rollback')],
    [
      'a lost connection, while a stream is read',
      (db) => {
        database.proxy.next(/streamed/, 'dropReply');
        db.connection.query("select 'streamed'");
        return once(db.connection, 'error');
      },
    ],
  ])('is retried after %s', async (_, end) => {
    const { call } = await startApp();
    const outcome = await call(async (run) => {
      const db = connect();
      await db.beginTransaction();
      await db.query(insert('order'));
      if (run === 2) return db.commit();
      await end(db);
      throw unavailable();
    });
    expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
  });

  it('needs no BEGIN without autocommit', async () => {
    const [{ call }, db] = [await startApp(), connect()];
    await db.query('set autocommit = 0');
    const outcome = await call(async (run) => {
      await inTurn(db, insert('order'), run === 1 ? 'rollback' : 'commit');
      throw unavailable();
    });
    expect([outcome, await tags()]).toEqual([failedOn(2), ['order']]);
  });

  it.each([
    ['without autocommit', ['set autocommit = 0', credit(1)], 'select 1'],
    [
      'after a statement that may commit',
      ['begin', credit(1)],
      'create temporary table if not exists t (a int)',
    ],
  ])("stays its opener's %s", async (_, opening, first) => {
    const [{ call }, db] = [await startApp(), connect()];
    const deadlock = await database.prepareDeadlock();
    await inTurn(db, ...opening);
    await deadlock.closeCycle();
    const outcome = await call(() => inTurn(db, first, credit(2), insert('half'), 'commit'));
    await deadlock.finished();
    expect([outcome, await tags()]).toEqual([failedOn(1), []]);
  });

  it('is over after a deadlock, so that a later write counts', async () => {
    const [{ call }, db] = [await startApp(), connect()];
    const deadlock = await database.prepareDeadlock();
    const outcome = await call(async () => {
      await inTurn(db, 'begin', credit(1));
      await deadlock.closeCycle();
      const error = await failureOf(db.query(credit(2)));
      await inTurn(db, insert('failure'), 'rollback');
      throw error;
    });
    await deadlock.finished();
    expect([outcome, await tags()]).toEqual([failedOn(1), ['failure']]);
  });

  it.each([
    ['rollback', succeededOn(2)],
    ['commit', failedOn(1)],
  ])('keeps its writes after a lock wait timeout, until its %s', async (end, expected) => {
    const [{ call }, db] = [await startApp(), connect()];
    await db.query('set innodb_lock_wait_timeout = 0');
    await database.rival(`begin; ${credit(1)}`);
    const outcome = await call(async (run) => {
      await inTurn(db, 'begin', insert('order'));
      if (run === 2) return db.commit();
      const error = await failureOf(db.query(credit(1)));
      await RetryContext.detached(() => database.rival('rollback'));
      await db.query(end);
      throw error;
    });
    expect([outcome, await tags()]).toEqual([expected, ['order']]);
  });
});

describe('a watched query', () => {
  const viaCallback = (db: any, method: string, sql: string) =>
    new Promise((resolve) =>
      db[method](sql, (...given: any[]) => resolve([given.length, given[0]?.code, given[1]])),
    );
  const events = (query: any) =>
    new Promise((resolve) => {
      const heard: string[] = [];
      for (const event of ['fields', 'result', 'error']) query.on(event, () => heard.push(event));
      query.on('end', () => resolve(heard));
    });

  it.each<[string, (db: any) => unknown]>([
    ['its result', (db) => viaCallback(db, 'query', 'select 1; select 2')],
    ['its header', (db) => viaCallback(db, 'execute', 'delete from entry')],
    ['its error', (db) => viaCallback(db, 'query', insert('order', 'nowhere'))],
    ['an error as it is prepared', (db) => viaCallback(db, 'execute', "insert into '")],
    ['its events', (db) => events(db.query('select 1 union select 2'))],
    ['the events of an error', (db) => events(db.query(insert('order', 'nowhere')))],
    ['no query', (db) => db.query(null)],
    [
      'a frozen config',
      async (db) => (await db.promise().query(Object.freeze({ sql: 'select 1' })))[0],
    ],
  ])('is as an unwatched one in %s', async (_, query) => {
    const db = open();
    const observe = async () => {
      try {
        return { value: await query(db) };
      } catch (error: any) {
        return { name: error.name, message: error.message };
      }
    };
    const unwatched = await observe();
    const { retry } = await startApp();
    expect([await retry.execute(observe), await observe()]).toEqual([unwatched, unwatched]);
    expect(retry.instruments()).toContainEqual({ name: 'mysql2', state: 'active' });
  });
});
