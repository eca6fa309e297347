import { Module } from '@nestjs/common';
import { AttemptTimeoutError, Retryable, RetryContext } from 'nestjs-retryable';
import { DataSource, type EntityManager } from 'typeorm';
import { failureOf } from '../../classify/loopback.js';
import { callee, status } from '../../instrument/http-client/callee.js';
import { boot } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import {
  ClsModule,
  ClsPluginTransactional,
  Transactional,
  TransactionalAdapterTypeOrm,
  TransactionHost,
} from './cls.js';
import { dataSource, Entry } from './clients.js';
import {
  COMMIT,
  credit,
  failedOn,
  insert,
  latch,
  startApp,
  succeededOn,
  unavailable,
  type Database,
} from './database.js';

/** The rules that do not depend on the client, through TypeORM. */
export function keepsTheRules(database: Database) {
  const { tags } = database;
  let source: DataSource;

  beforeAll(async () => {
    source = await dataSource(database.proxy.url);
  });
  afterAll(() => source.destroy());

  const thenFailing = (work: () => Promise<unknown>) => async () => {
    await work();
    throw unavailable();
  };

  it('does not take a committed transaction for that of a sibling with nothing to write', async () => {
    const { call } = await startApp();
    const { url } = await callee(status(429));
    const committed = latch();
    const idle = [1, 2, 3, 4].map(() => call(() => committed.opened));
    const outcome = await call(async () => {
      await source.transaction(async (tx) => {
        for (const tag of 'a b c d'.split(' ')) await tx.query(insert(tag));
      });
      committed.open();
      if (!(await fetch(url, { method: 'POST' })).ok) throw new Error('Throttled');
    });
    await Promise.all(idle);
    expect([outcome, await tags()]).toEqual([failedOn(1), ['a', 'b', 'c', 'd']]);
  });

  it('retries an attempt that times out in a READ ONLY transaction', async () => {
    const { call } = await startApp();
    const [runner, retried] = [source.createQueryRunner(), latch()];
    await runner.connect();
    const work = async (run: number) => {
      if (run > 1) return retried.open();
      await runner.query('START TRANSACTION READ ONLY');
      await retried.opened;
    };
    expect(await call(work, { attemptTimeout: 300 })).toEqual(succeededOn(2));
    await runner.query('ROLLBACK').finally(() => runner.release());
  });

  describe('bookkeeping', () => {
    it("is a session store's table, and not another of that name", async () => {
      const { call } = await startApp();
      await source.query('create table if not exists session (sid int, room int)');
      const into = (column: string) =>
        thenFailing(() => source.query(`insert into session (${column}) values (1)`));
      expect([await call(into('sid')), await call(into('room'))]).toEqual([
        failedOn(3),
        failedOn(1),
      ]);
    });

    it('repeats a write to a table in safeToRepeat, and to no other', async () => {
      const { call } = await startApp({ safeToRepeat: { table: 'audit_log' } });
      const log = () => source.query(insert('seen', 'audit_log'));
      expect(await call(thenFailing(log))).toEqual(failedOn(3));
      expect(
        await call(thenFailing(() => log().then(() => source.query(insert('order'))))),
      ).toEqual(failedOn(1));
      expect([await tags(), (await tags('audit_log')).length]).toEqual([['order'], 4]);
    });

    it.each<[string, () => Promise<unknown>]>([
      ['write', () => source.query(insert('seen'))],
      ['transaction', () => source.transaction((tx) => tx.query(insert('seen')))],
    ])('repeats a detached %s', async (_, write) => {
      const { call } = await startApp();
      expect(await call(thenFailing(() => RetryContext.detached(write)))).toEqual(failedOn(3));
      expect(await tags()).toHaveLength(3);
    });

    it('retries after a write that the server has refused', async () => {
      const { call } = await startApp();
      const duplicate = () => source.query('insert into account values (1, 0)').catch(() => {});
      expect(await call(thenFailing(duplicate))).toEqual(failedOn(3));
    });
  });

  describe('savepoints', () => {
    it('takes a rollback to one for no rollback of the whole', async () => {
      const { call } = await startApp();
      const work = () =>
        source.transaction(async (tx) => {
          await tx.query(insert('kept'));
          await tx.transaction(thenFailing(() => tx.query(insert('undone')))).catch(() => {});
        });
      expect([await call(thenFailing(work)), await tags()]).toEqual([failedOn(1), ['kept']]);
    });

    it('takes a released one back with its transaction', async () => {
      const { call } = await startApp();
      const outcome = await call((run) =>
        source.transaction(async (tx) => {
          await tx.transaction(() => tx.query(insert('order')));
          if (run === 1) throw unavailable();
        }),
      );
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it('retries a guest whose savepoint has saved the transaction from a refused statement', async () => {
      const { call } = await startApp();
      const outcome = await source.transaction((tx) =>
        call(async (run) => {
          const sql = run === 1 ? 'insert into account values (1, 0)' : insert('order');
          await tx.transaction(() => tx.query(sql)).catch(() => Promise.reject(unavailable()));
        }),
      );
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });
  });

  it('gives a lost COMMIT to every call that shares its promise', async () => {
    const { call } = await startApp();
    let shared: Promise<unknown> | undefined;
    const order = () =>
      (shared ??= source
        .transaction((tx) => tx.query(insert('order')))
        .finally(() => (shared = undefined)));
    database.proxy.next(COMMIT, 'dropReply');
    const outcomes = await Promise.all([call(order), call(() => order())]);
    expect([outcomes, await tags()]).toEqual([[failedOn(1), failedOn(1)], ['order']]);
  });

  it("retries a refused connection just after another call's write was lost", async () => {
    const [{ call }, lost] = [await startApp(), latch()];
    const nowhere = database.server.url.replace(/:\d+/, `:${await freePort()}`);
    database.proxy.next(/order/, 'dropReply');
    const outcomes = await Promise.all([
      call(() => lost.opened.then(() => dataSource(nowhere))),
      call(() => source.query(insert('order'))).finally(lost.open),
    ]);
    expect(outcomes).toEqual([failedOn(3), failedOn(1)]);
  });

  describe('with @nestjs-cls/transactional', () => {
    type Work = (run: number) => Promise<unknown>;

    /** A class is made for each test, since the decorators count by method. */
    async function start() {
      let runs = 0;

      class Orders {
        @Transactional()
        @Retryable({ backoff: 1, budget: false })
        async above(work: Work) {
          await work(++runs);
        }

        @Retryable({ backoff: 1, budget: false })
        @Transactional()
        async below(work: Work) {
          await work(++runs);
        }

        @Retryable({ backoff: 1, attemptTimeout: 250 })
        @Transactional()
        async timed(work: Work) {
          await work(++runs);
        }

        @Retryable({ backoff: 1 })
        async repository(work: () => Promise<unknown>) {
          await work();
        }
      }

      @Module({ providers: [{ provide: DataSource, useValue: source }], exports: [DataSource] })
      class DatabaseModule {}

      const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
      const plugins = [new ClsPluginTransactional({ imports: [DatabaseModule], adapter })];
      const { app } = await boot({
        imports: [ClsModule.forRoot({ plugins })],
        providers: [Orders],
      });
      app.useLogger(false);
      const host = app.get<{ tx: EntityManager }>(TransactionHost);
      const add = (tag: string) => host.tx.insert(Entry, { tag });
      return { orders: app.get(Orders), host, add, runs: () => runs };
    }

    it.each([
      ['above', 1, []],
      ['below', 2, ['order']],
    ] as const)(
      '%s @Retryable, a failure after a write takes %d runs',
      async (how, count, rows) => {
        const { orders, add, runs } = await start();
        await orders[how](async (run) => {
          await add('order');
          if (run === 1) throw unavailable();
        }).catch(() => {});
        expect([runs(), await tags()]).toEqual([count, rows]);
      },
    );

    it('above, a failure after a read is retried', async () => {
      const { orders, host, add, runs } = await start();
      await orders.above(async (run) => {
        await host.tx.find(Entry);
        if (run === 1) throw unavailable();
        await add('order');
      });
      expect([runs(), await tags()]).toEqual([2, ['order']]);
    });

    it.each([
      ['above', 1, []],
      ['below', 2, ['order']],
    ] as const)('%s, a deadlock takes %d runs', async (how, count, rows) => {
      const { orders, host, add, runs } = await start();
      const deadlock = await database.prepareDeadlock();
      await orders[how](async (run) => {
        await deadlock.finished();
        await host.tx.query(credit(1));
        if (run === 1) await deadlock.closeCycle();
        await host.tx.query(credit(2));
        await add('order');
      }).catch(() => {});
      await deadlock.finished();
      expect([runs(), await tags()]).toEqual([count, rows]);
    });

    it('below, a timeout leaves one row', async () => {
      const { orders, add, runs } = await start();
      const timedOut = latch();
      const error = await failureOf(orders.timed(() => add('order').then(() => timedOut.opened)));
      timedOut.open();
      while ((await tags()).length === 0);
      expect([error, runs(), await tags()]).toEqual([
        expect.any(AttemptTimeoutError),
        1,
        ['order'],
      ]);
    });

    it('below, a lost reply to COMMIT gives one row and the error', async () => {
      const { orders, add, runs } = await start();
      database.proxy.next(COMMIT, 'dropReply');
      await failureOf(orders.below(() => add('order')));
      expect([runs(), await tags()]).toEqual([1, ['order']]);
    });

    it("retries the owner when a repository's write loses the connection", async () => {
      const { orders, add, runs } = await start();
      database.proxy.next(/order/, 'dropReply');
      await orders.below(() => orders.repository(() => add('order')));
      expect([runs(), await tags()]).toEqual([2, ['order']]);
    });

    it('retries the owner when the connection was lost before the repository was called', async () => {
      const { orders, host, add, runs } = await start();
      await orders.below(async (run) => {
        await add('first');
        if (run === 1) database.proxy.cutAll();
        if (run === 1) await failureOf(host.tx.query('select 1'));
        await orders.repository(() => add('second'));
      });
      expect([runs(), await tags()]).toEqual([2, ['first', 'second']]);
    });

    it.each(['above', 'below'] as const)('%s, 200 calls leave no row twice', async (how) => {
      const { orders, add } = await start();
      const all = Array.from({ length: 200 }, (_, at) => `call ${at}`);
      const order = (tag: string, failures: number) =>
        orders[how](async () => {
          await add(tag);
          if (failures-- > 0) throw unavailable();
        });
      await Promise.allSettled(all.map((tag, at) => order(tag, at % 2)));
      expect(await tags()).toEqual(all.filter((_, at) => how === 'below' || at % 2 === 0).sort());
    });
  });
}
