import { Controller, Injectable, Post, UseInterceptors } from '@nestjs/common';
import { AttemptTimeoutError, Retryable } from 'nestjs-retryable';
import { Deferred } from 'nestjs-retryable/deferred';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { from, lastValueFrom } from 'rxjs';
import { closeLater } from '../classify/loopback.js';
import { eventually, startApp } from '../deferred/queue-app.js';
import { serve } from '../idempotency/apps.js';
import { pgPool, type Statements } from '../writes/sql/clients.js';
import { COMMIT, insert, useDatabase } from '../writes/sql/database.js';
import { newStore, retries, startShop, TRANSACTIONAL } from './shop.js';
import { byCls, byHand, byOption, LEVELS, useWay, WAYS, type Open, type Way } from './ways.js';

const DONE = { reason: 'resultNotStored' };
const BY_OPTION: [string, Open] = ["pg, by the module's option", byOption('pg')];
const ORDERS: [string, () => unknown[]][] = [
  ['above', () => [Retryable(), Idempotent(TRANSACTIONAL)]],
  ['below', () => [Idempotent(TRANSACTIONAL), Retryable()]],
];

const database = useDatabase('postgres');
const charge = async (tx: Statements) => (await tx.insert('paid'), 'receipt');
const neverRuns = () => Promise.reject(new Error('It ran again'));
const expectOneCharge = async () => expect(await database.tags()).toEqual(['paid']);
const messageOf = (call: Promise<unknown>) => call.then(neverRuns, (error) => error.message);

async function start(way: Way, decorators?: unknown[], options = {}) {
  const { store, table } = newStore(database.server.url);
  return { table, pay: await startShop({ store, ...way.options, ...options }, decorators) };
}

describe.each([...WAYS, BY_OPTION])('a COMMIT of %s that never arrives', (_, open) => {
  const way = useWay(open, () => database.proxy.url);

  it.each(ORDERS)('is retried by a @Retryable %s @Idempotent', async (_, decorators) => {
    const { pay } = await start(way, decorators());
    for (const level of LEVELS) {
      database.proxy.next(COMMIT, 'dropRequest');
      expect(await pay(level, () => way.joined(charge, level))).toBe('receipt');
      expect(await pay(level, neverRuns)).toBe('receipt');
    }
    expect(await database.tags()).toHaveLength(LEVELS.length);
  });
});

describe.each([
  ['joinTransaction', byHand('pg')],
  ['@nestjs-cls/transactional', byCls],
])('a COMMIT with no answer, with %s', (_, open) => {
  const way = useWay(open, () => database.proxy.url);

  it.each(ORDERS)('is done if it arrived, with a @Retryable %s', async (_, decorators) => {
    const { pay } = await start(way, decorators());
    await Promise.all(
      LEVELS.map(async (level) => {
        database.proxy.next(COMMIT, 'dropReply');
        await expect(pay(level, () => way.joined(charge, level))).rejects.toThrow();
        await expect(pay(level, neverRuns)).rejects.toMatchObject(DONE);
      }),
    );
    expect(await database.tags()).toHaveLength(LEVELS.length);
  });

  it('is done if it arrived, though its attempt has timed out', async () => {
    const decorators = [Idempotent(TRANSACTIONAL), Retryable({ attemptTimeout: 700 })];
    const { pay } = await start(way, decorators);
    database.proxy.next(COMMIT, 1000);
    await expect(pay('k', () => way.joined(charge))).rejects.toBeInstanceOf(AttemptTimeoutError);
    await expect(pay('k', neverRuns)).rejects.toMatchObject(DONE);
    await expectOneCharge();
  });

  it.each([
    ['a write', () => way.client.insert('earlier')],
    ['a commit', () => way.joined((tx) => tx.insert('earlier'))],
  ])('is not repeated after %s that came before it', async (_, earlier) => {
    const { pay } = await start(way, ORDERS[1][1]());
    const work = async () => {
      await earlier();
      database.proxy.next(COMMIT, 'dropRequest');
      await way.joined(charge);
    };
    const message = await messageOf(pay('k', work));
    await expect(pay('k', neverRuns)).rejects.toThrow(message);
    expect(await database.tags()).toEqual(['earlier']);
  });

  it.each([
    ['dropRequest', 2],
    ['dropReply', 1],
  ] as const)('completes a job with one effect after %s', async (fault, expectedRuns) => {
    let runs = 0;
    @Injectable()
    class Ledger {
      @Deferred({ backoff: 1 })
      @Idempotent(TRANSACTIONAL)
      async book(_key: string) {
        runs++;
        await way.joined(charge);
      }
    }
    const { store } = newStore(database.server.url);
    const { app, reaches } = await startApp(database.server, {
      imports: [IdempotencyModule.forRoot({ store, scope: 'shared', ...way.options })],
      providers: [Ledger],
    });
    database.proxy.next(COMMIT, fault);
    // The second finds the record as a crash just past the commit would leave it.
    for (let nth = 0; nth < 2; nth++) {
      await app.get(Ledger).book('k');
      await reaches();
    }
    expect(runs).toBe(expectedRuns);
    await expectOneCharge();
  });

  it.each([
    ['inside', 'dropRequest', 201],
    ['inside', 'dropReply', 410],
    ['around', 'dropRequest', 201],
    ['around', 'dropReply', 410],
  ] as const)('%s a route, after %s, gives a duplicate %d', async (where, fault, status) => {
    let outer: Statements;
    const around = {
      intercept: (_context, next) =>
        from(way.joined((tx) => ((outer = tx), lastValueFrom(next.handle())))),
    };
    @Controller()
    @UseInterceptors(...(where === 'around' ? [around] : []))
    class Payments {
      @Post('pay')
      @Idempotent({ transactional: true })
      pay() {
        return where === 'around' ? charge(outer) : way.joined(charge);
      }
    }
    const { post } = await serve(
      'express',
      { imports: [retries()], controllers: [Payments] },
      { store: newStore(database.server.url).store, ...way.options },
    );
    database.proxy.next(COMMIT, fault);
    expect((await post('/pay')).status).toBeGreaterThanOrEqual(500);
    expect((await post('/pay')).status).toBe(status);
    await expectOneCharge();
  });
});

describe('a COMMIT with no answer, of which the record cannot tell', () => {
  const way = useWay(byHand('pg'), () => database.proxy.url);

  it('is not repeated if its transaction has not joined', async () => {
    const { pay } = await start(way, ORDERS[1][1]());
    const work = async () => {
      await way.joined(() => Promise.reject(new Error('Rolled back'))).catch(String);
      database.proxy.next(COMMIT, 'dropReply');
      await way.client.transaction(charge);
    };
    const message = await messageOf(pay('k', work));
    await expect(pay('k', neverRuns)).rejects.toThrow(message);
    await expectOneCharge();
  });

  it('is not repeated if a savepoint has taken the mark back', async () => {
    const { pay } = await start(way, ORDERS[1][1]());
    const work = () =>
      way.client.transaction(async (tx) => {
        await charge(tx);
        await tx.run('savepoint before');
        await joinTransaction(tx.handle, () => tx.insert('undone'));
        await tx.run('rollback to before');
      });
    database.proxy.next(COMMIT, 'dropReply');
    const message = await messageOf(pay('k', work));
    await expect(pay('k', neverRuns)).rejects.toThrow(message);
    await expectOneCharge();
  });

  it.each([
    ['dropRequest', 'receipt'],
    ['dropReply', DONE.reason],
  ] as const)('stores no failure if the store is down too, after %s', async (fault, expected) => {
    const pool = pgPool(database.server.url, { idleTimeoutMillis: 200 });
    closeLater(() => pool.end());
    let down = false;
    const query = (statement: any) =>
      down ? Promise.reject(new Error('The store is down')) : pool.query(statement);
    const store = new PostgresIdempotencyStore({ query }, { table: 'outage' });
    const pay = await startShop({ store, storeTimeout: 500 });
    database.proxy.next(COMMIT, fault);
    await messageOf(pay(fault, () => ((down = true), way.joined(charge))));
    down = false;
    await database.admin(`update outage set expires_at = now() where record like '%running%'`);
    expect(await pay(fault, () => way.joined(charge)).catch(({ reason }) => reason)).toBe(expected);
    await expectOneCharge();
  });

  it.each(['commits', 'rolls back'])('is left to the record, if it later %s', async (how) => {
    const { pay, table } = await start(way, ORDERS[1][1](), { storeTimeout: 500 });
    // The server is kept from ending the commit, and so holds the record's lock.
    const ending = how === 'commits' ? 'return null' : 'raise division_by_zero';
    await database.rival(`
      create function stall() returns trigger language plpgsql
        as 'begin perform pg_advisory_xact_lock(1); ${ending}; end';
      create constraint trigger stall after insert on audit_log initially deferred
        for each row execute function stall();
      select pg_advisory_lock(1)`);
    let runs = 0;
    const first = messageOf(
      pay('k', () =>
        way.joined((tx) => (runs++, tx.run(insert('', 'audit_log')).then(() => charge(tx)))),
      ),
    );
    await eventually(async () =>
      expect(await database.admin('select from pg_locks where not granted')).toHaveLength(1),
    );
    database.proxy.cutAll();
    await first;
    await expect(pay('k', neverRuns)).rejects.toMatchObject({ reason: 'inProgress' });
    await database.rival('select pg_advisory_unlock(1)');
    await database.rival('drop function stall cascade');
    await database.admin(`update ${table} set expires_at = now() where record like '%running%'`);
    const second = await pay('k', () => way.joined(charge)).catch(({ reason }) => reason);
    expect([runs, second]).toEqual([1, how === 'commits' ? DONE.reason : 'receipt']);
    await expectOneCharge();
  });
});
