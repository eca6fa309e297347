import { promisify } from 'node:util';
import { RetryContext } from 'nestjs-retryable';
import pg from 'pg';
import Cursor from 'pg-cursor';
import { closeLater, failureOf } from '../../classify/loopback.js';
import { viaPrisma } from '../../classify/prisma.js';
import { freePort } from '../../support/free-port.js';
import { startPgBouncer } from '../../support/pgbouncer-server.js';
import { pgPool } from './clients.js';
import {
  COMMIT,
  failedOn,
  insert,
  latch,
  startApp,
  succeededOn,
  unavailable,
  useDatabase,
} from './database.js';

const database = useDatabase('postgres');
const { tags } = database;

async function connect(options: pg.ClientConfig = {}) {
  const client = new pg.Client({ connectionString: database.proxy.url, ...options });
  await client.on('error', () => {}).connect();
  closeLater(() => client.end());
  return client;
}

describe('a write', () => {
  it.each<[string, (client: any) => Promise<unknown>]>([
    [
      'by a cursor',
      (client) => client.query(new Cursor(`${insert('order')} returning id`)).read(9),
    ],
    [
      'by a Query',
      (client) =>
        new Promise((resolve) => client.query(new pg.Query(insert('order'))).on('end', resolve)),
    ],
    [
      'with its callback in the config',
      (client) => new Promise((callback) => client.query({ text: insert('order'), callback })),
    ],
    [
      "from a cursor's callback",
      (client) =>
        new Promise((resolve) =>
          client
            .query(new Cursor('select 1'))
            .read(9, () => resolve(client.query(insert('order')))),
        ),
    ],
    ['in a WITH', (client) => client.query(`with new as (${insert('order')}) select 1`)],
    [
      'before a statement that is refused',
      (client) => client.query(`begin; ${insert('order')}; commit; select 1 / 0`).catch(() => {}),
    ],
    [
      'before COMMIT AND CHAIN',
      async (client) => {
        for (const sql of ['begin', insert('order'), 'commit and chain', insert('no'), 'rollback'])
          await client.query(sql);
      },
    ],
  ])('%s is not repeated', async (_, write) => {
    const [{ call }, client] = [await startApp(), await connect()];
    const outcome = await call(() => write(client).then(() => Promise.reject(unavailable())));
    expect([outcome, await tags()]).toEqual([failedOn(1), ['order']]);
  });

  it('is told from a read when a prepared statement is run by its name alone', async () => {
    const [{ call }, client] = [await startApp(), await connect()];
    await client.query({ name: 'write', text: insert('order') });
    await client.query({ name: 'read', text: 'select 1' });
    const run = (name: string) =>
      call(() =>
        client.query({ name } as pg.QueryConfig).then(() => Promise.reject(unavailable())),
      );
    expect([await run('write'), await run('read')]).toEqual([failedOn(1), failedOn(3)]);
  });

  it('is retried if there was no connection to send it on', async () => {
    const [{ call }, dead, live] = [await startApp(), await connect(), await connect()];
    const nowhere = pgPool(`postgres://postgres@127.0.0.1:${await freePort()}/postgres`);
    await failureOf(dead.query('select pg_terminate_backend(pg_backend_pid())'));
    await failureOf(dead.query('select 1'));
    const outcome = await call((run) => [nowhere, dead, live][run - 1].query(insert('order')));
    expect([outcome, await tags()]).toEqual([succeededOn(3), ['order']]);
  });

  it("is retried after the server's timeout, but not after the client's", async () => {
    const { call } = await startApp();
    const slow = "insert into entry (tag) select 'order' from pg_sleep(0.2)";
    const [strict, impatient] = [await connect({ statement_timeout: 20 }), await connect()];
    expect(await call(() => strict.query(slow))).toEqual(failedOn(3));
    const config = { text: slow, query_timeout: 20 };
    expect(await call(() => impatient.query(config))).toEqual(failedOn(1));
    await impatient.query('select 1');
    expect(await tags()).toEqual(['order']);
  });
});

describe('a transaction', () => {
  it.each<[string, (client: pg.Client) => Promise<unknown>]>([
    ['is ended with its client', async (client) => void client.end()],
    [
      'is ended by the server',
      (client) => failureOf(client.query('select pg_terminate_backend(pg_backend_pid())')),
    ],
    [
      'has failed before its COMMIT',
      (client) => failureOf(client.query('select 1 / 0')).then(() => client.query('commit')),
    ],
    [
      'is refused at its COMMIT',
      async (client) => {
        await client.query('insert into later values (1), (1)');
        await failureOf(client.query('commit'));
      },
    ],
  ])('that %s is retried', async (_, end) => {
    const { call } = await startApp();
    await database.admin('create table if not exists later (id int unique initially deferred)');
    const outcome = await call(async (run) => {
      const client = await connect();
      await client.query('begin');
      await client.query(insert('order'));
      if (run === 2) return client.query('commit');
      await end(client);
      throw unavailable();
    });
    expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
  });

  it('is retried after a serialization failure at its COMMIT', async () => {
    const [{ call }, client] = [await startApp(), await connect()];
    const skew = (tag: string) =>
      `begin isolation level serializable; select count(*) from entry; ${insert(tag)}`;
    const outcome = await call(async (run) => {
      await client.query(skew('order'));
      if (run === 1) await RetryContext.detached(() => database.rival(`${skew('rival')}; commit`));
      await client.query('commit');
    });
    expect([outcome, await tags()]).toEqual([succeededOn(2), ['order', 'rival']]);
  });

  it('is not taken for rolled back when its ROLLBACK times out unsent', async () => {
    const [{ call }, client] = [await startApp(), await connect()];
    const outcome = await call(async () => {
      await client.query(`begin; ${insert('order')}`);
      const busy = client.query('select pg_sleep(0.1)');
      await failureOf(client.query({ text: 'rollback', query_timeout: 10 } as pg.QueryConfig));
      await busy;
      throw unavailable();
    });
    await client.query('commit');
    expect([outcome, await tags()]).toEqual([failedOn(1), ['order']]);
  });
});

describe('behind PgBouncer', () => {
  async function bouncer() {
    const server = await startPgBouncer(database.proxy, { poolSize: 1, queryWaitSeconds: 0.1 });
    const pool = pgPool(server.url);
    closeLater(() => pool.end().then(() => server.stop()));
    return pool;
  }

  it('retries a write that got no session in time', async () => {
    const [{ call }, pool] = [await startApp(), await bouncer()];
    const holder = await pool.connect();
    await holder.query('begin');
    const onRetry = () => holder.query('rollback').then(() => holder.release());
    const outcome = await call(() => pool.query(insert('order')), { onRetry });
    expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
  });

  it("does not repeat a write or a COMMIT when the server's connection is lost", async () => {
    const [{ call }, pool] = [await startApp(), await bouncer()];
    const transaction = (tag: string) => async () => {
      const client = await pool.connect();
      try {
        for (const sql of ['begin', insert(tag), 'commit']) await client.query(sql);
      } finally {
        client.release(true);
      }
    };
    database.proxy.next(/lone/, 'dropReply');
    expect(await call(() => pool.query(insert('lone')))).toEqual(failedOn(1));
    database.proxy.next(COMMIT, 'dropReply');
    expect(await call(transaction('committed'))).toEqual(failedOn(1));
    database.proxy.next(/retried/, 'dropReply');
    expect(await call(transaction('retried'))).toEqual(succeededOn(2));
    expect(await tags()).toEqual(['committed', 'lone', 'retried']);
  });
});

describe("Prisma's batcher", () => {
  let prisma: any;
  beforeAll(async () => {
    prisma = await viaPrisma(
      database.proxy.url,
      pgPool(database.proxy.url, { allowExitOnIdle: true }),
    );
  }, 120_000);

  it.each<[string, () => object]>([
    ['a provider', () => prisma],
    ['no provider', () => ({})],
    ['an extended client in a field', () => ({ client: prisma.$extends({}) })],
  ])('leaves each $transaction([...]) to its own call, as %s', async (_, provider) => {
    const { call } = await startApp({}, provider());
    const all = Array.from({ length: 20 }, (_, at) => `call ${at}`);
    const everyone = latch();
    let committed = 0;
    const work = (tag: string) => async (run: number) => {
      const create = () => prisma.entry.create({ data: { tag } });
      // The first is the first of its tick too, and only reads.
      if (tag === all[0]) await prisma.$transaction([prisma.entry.count(), prisma.entry.count()]);
      else await prisma.$transaction([create(), create()]);
      if (++committed === all.length) everyone.open();
      await everyone.opened;
      if (run === 1) throw unavailable();
    };
    const outcomes = await Promise.all(all.map((tag) => call(work(tag))));
    expect(await tags()).toEqual([...all.slice(1), ...all.slice(1)].sort());
    expect(outcomes).toEqual(all.map((_, at) => (at === 0 ? succeededOn(2) : failedOn(1))));
  });

  it('keeps a $transaction([...]) whole', async () => {
    const { call } = await startApp({}, prisma);
    const outcome = await call(() =>
      prisma.$transaction([
        prisma.entry.create({ data: { tag: 'order' } }),
        prisma.account.create({ data: { id: 1, balance: 0 } }),
      ]),
    );
    expect([outcome, await tags()]).toEqual([failedOn(1), []]);
  });

  it('tells apart the guests that write to one transaction in one tick', async () => {
    const { call } = await startApp({}, prisma);
    const outcomes = await prisma.$transaction((tx) =>
      Promise.all(
        ['a', 'b'].map((tag) =>
          call(() => tx.entry.create({ data: { tag } }).then(() => Promise.reject(unavailable()))),
        ),
      ),
    );
    expect([outcomes, await tags()]).toEqual([
      [failedOn(1), failedOn(1)],
      ['a', 'b'],
    ]);
  });

  it('repeats no interactive transaction of a client that no provider holds', async () => {
    const { call, retry } = await startApp();
    expect(retry.instruments()).toContainEqual({ name: 'Prisma', state: 'active' });
    const all = Array.from({ length: 50 }, (_, at) => `call ${at}`);
    const work = (tag: string) => async () => {
      await prisma.$transaction((tx) => tx.entry.create({ data: { tag } }), { maxWait: 20_000 });
      throw unavailable();
    };
    await Promise.all(all.map((tag) => call(work(tag))));
    expect(await tags()).toEqual(all.toSorted());
  });
});

describe('a watched query', () => {
  const viaCallback = (client: any, ...args: unknown[]) =>
    new Promise<unknown[]>((resolve) =>
      client.query(...args, function (this: any, ...given: any[]) {
        resolve([this.text, given.length, given[0]?.code ?? given[0], given[1]?.rows]);
      }),
    );

  it.each<[string, (client: any) => unknown]>([
    ['its result', (client) => client.query('select 1 as one').then(({ rows }) => rows)],
    ['several results', async (client) => (await client.query('select 1; select 2')).length],
    ['an empty text', async (client) => (await client.query('')).command],
    ['its error', (client) => client.query(insert('order', 'nowhere'))],
    ['an open quote', (client) => client.query("insert into entry values ('")],
    ['no query', (client) => client.query(null)],
    ['no text', (client) => client.query({})],
    ['bad values', (client) => client.query({ text: 'select $1', values: 1 })],
    ['a bad callback', (client) => client.query('select 1', [], 'callback')],
    ["a callback's result", (client) => viaCallback(client, 'select 1 as one')],
    ["a callback's error", (client) => viaCallback(client, 'select $1::int / 0', [1])],
    [
      'a config that is used again',
      async (client) => {
        const heard: unknown[] = [];
        const callback = (_, { rows }) => heard.push(rows);
        const config = { text: 'select 1 as one', callback };
        for (let count = 0; count < 2; count++) {
          client.query(config);
          await promisify(client.query).call(client, 'select 2');
        }
        return [heard, Object.keys(config), config.callback === callback];
      },
    ],
    [
      'a getter that throws',
      (client) =>
        client.query({
          get text() {
            throw new Error('No text');
          },
        }),
    ],
    [
      'a frozen submittable',
      (client) =>
        new Promise((resolve) => {
          const submit = (connection) => connection.sync();
          client.query(Object.freeze({ submit, handleReadyForQuery: () => resolve('ready') }));
        }),
    ],
  ])('is as an unwatched one in %s', async (_, query) => {
    const client = await connect();
    const observe = async () => {
      try {
        return { value: await query(client) };
      } catch (error: any) {
        return { name: error.name, message: error.message, keys: Object.keys(error) };
      }
    };
    const unwatched = await observe();
    const { retry } = await startApp();
    expect([await retry.execute(observe), await observe()]).toEqual([unwatched, unwatched]);
    expect(retry.instruments()).toContainEqual({ name: 'pg', state: 'active' });
  });

  it("keeps its caller in its error's stack", async () => {
    const [{ call }, client] = [await startApp(), await connect()];
    const { error } = await call(async function placeOrder() {
      await client.query(insert('order', 'nowhere'));
    });
    expect(error.stack).toContain('placeOrder');
  });
});
