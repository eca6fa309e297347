import {
  Controller,
  HttpException,
  Injectable,
  Post,
  UseFilters,
  UseInterceptors,
} from '@nestjs/common';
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
import { createGate, serve } from '../idempotency/apps.js';
import type { Fault } from '../support/faulty-proxy.js';
import { pgPool, type Statements } from '../writes/sql/clients.js';
import { COMMIT, insert, useDatabase } from '../writes/sql/database.js';
import { newStore, retries, startShop, TRANSACTIONAL, type Pay } from './shop.js';
import { byCls, byHand, byOption, LEVELS, useWay, WAYS, type Open, type Way } from './ways.js';

const DONE = { reason: 'resultNotStored' };
/** These tests wait it out, and a busy machine must yet connect and make a table within it. */
const LIMIT_MS = 2500;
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

const startReplica = (way: Way, table: string) =>
  startShop({ store: newStore(database.server.url, table).store, ...way.options });

/** Gives what `call` does once its key is no longer taken: its result, or the reason or message of its error. */
const outcomeOf = (call: () => Promise<unknown>) =>
  eventually(async () => {
    const outcome = await call().catch((error) => error.reason ?? error.message);
    expect(outcome).not.toBe('inProgress');
    return outcome;
  });

const endLeases = (table: string) =>
  database.admin(`update ${table} set expires_at = now() where record like '%running%'`);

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
    const decorators = [Idempotent(TRANSACTIONAL), Retryable({ attemptTimeout: LIMIT_MS })];
    const { pay } = await start(way, decorators);
    database.proxy.next(COMMIT, LIMIT_MS + 300);
    await expect(pay('k', () => way.joined(charge))).rejects.toBeInstanceOf(AttemptTimeoutError);
    await expect(pay('k', neverRuns)).rejects.toMatchObject(DONE);
    await expectOneCharge();
  });

  it.each([
    ['dropRequest', 'receipt'],
    ['dropReply', DONE.reason],
  ] as const)('asks too for an attempt that runs on, after %s', async (fault, expected) => {
    const retryable = Retryable({ attemptTimeout: 10, maxAttempts: 1 });
    const { pay, table } = await start(way, [Idempotent(TRANSACTIONAL), retryable]);
    const gate = createGate();
    const late = () => gate.pass().then(() => way.joined(charge));
    await expect(pay('k', late)).rejects.toBeInstanceOf(AttemptTimeoutError);
    database.proxy.next(COMMIT, fault);
    gate.open();
    const other = await startReplica(way, table);
    expect(await outcomeOf(() => other('k', () => way.joined(charge)))).toBe(expected);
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

  describe.each([500, 400, 200])('which a filter answers with %d,', (answer) => {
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
      const filter = {
        catch: (error, host) =>
          host
            .getArgByIndex(1)
            .sendStatus(error instanceof HttpException ? error.getStatus() : answer),
      };
      @Controller()
      @UseFilters(filter)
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
      expect((await post('/pay')).status).toBe(answer);
      expect((await post('/pay')).status).toBe(status);
      await expectOneCharge();
    });
  });
});

describe('a route inside a transaction', () => {
  const way = useWay(byHand('pg'), () => database.proxy.url);

  it('replays an error that an interceptor throws after the commit', async () => {
    let outer: Statements;
    const commitThenRefuse = async (next) => {
      await way.joined((tx) => ((outer = tx), lastValueFrom(next.handle())));
      throw new HttpException('Declined', 402);
    };
    @Controller()
    @UseInterceptors({ intercept: (_, next) => from(commitThenRefuse(next)) })
    class Payments {
      @Post('pay')
      @Idempotent({ transactional: true })
      pay() {
        return charge(outer);
      }
    }
    const { post } = await serve(
      'express',
      { imports: [retries()], controllers: [Payments] },
      { store: newStore(database.server.url).store },
    );
    expect([(await post('/pay')).status, (await post('/pay')).status]).toEqual([402, 402]);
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

  it('is done if it arrived, and a savepoint has left the mark', async () => {
    const { pay } = await start(way);
    const work = () =>
      way.client.transaction(async (tx) => {
        await joinTransaction(tx.handle, () => charge(tx));
        await tx.run('savepoint later; rollback to later');
      });
    database.proxy.next(COMMIT, 'dropReply');
    await messageOf(pay('k', work));
    await expect(pay('k', neverRuns)).rejects.toMatchObject(DONE);
    await expectOneCharge();
  });

  /** Runs `before`, and then a transaction whose `COMMIT` meets `fault` while the store is down. */
  async function commitInOutage(fault: Fault, before?: () => unknown) {
    const pool = pgPool(database.server.url, { idleTimeoutMillis: 200 });
    closeLater(() => pool.end());
    let down = false;
    const query = (statement: any) =>
      down ? Promise.reject(new Error('The store is down')) : pool.query(statement);
    const { table } = newStore(database.server.url);
    const store = new PostgresIdempotencyStore({ query }, { table });
    const pay = await startShop({ store, storeTimeout: LIMIT_MS });
    database.proxy.next(COMMIT, fault);
    await messageOf(pay('k', async () => (await before?.(), (down = true), way.joined(charge))));
    down = false;
    await endLeases(table);
    return outcomeOf(() => pay('k', () => way.joined(charge)));
  }

  it.each([
    ['dropRequest', 'receipt'],
    ['dropReply', DONE.reason],
  ] as const)('stores no failure if the store is down too, after %s', async (fault, expected) => {
    expect(await commitInOutage(fault)).toBe(expected);
    await expectOneCharge();
  });

  it('is done if it arrived while the store was down, though a write came before it', async () => {
    expect(await commitInOutage('dropReply', () => way.client.insert('earlier'))).toBe(DONE.reason);
    expect(await database.tags()).toEqual(['earlier', 'paid']);
  });

  const expectInProgress = (replica: Pay) =>
    expect(replica('k', neverRuns)).rejects.toMatchObject({ reason: 'inProgress' });

  /** Cuts off `work` while the server, which holds the record's lock, is kept from going on. */
  async function cutWhileStalled(
    ending: 'commits' | 'rolls back',
    work: () => unknown,
    { lease = 30_000, meanwhile = expectInProgress, endsLease = true } = {},
  ) {
    const { pay, table } = await start(way, ORDERS[1][1](), { storeTimeout: LIMIT_MS, lease });
    const last = ending === 'commits' ? 'return null' : 'raise division_by_zero';
    await database.rival(`
      create function stall() returns trigger language plpgsql
        as 'begin perform pg_advisory_xact_lock(1); ${last}; end';
      create constraint trigger stall after insert on audit_log initially deferred
        for each row execute function stall();
      select pg_advisory_lock(1)`);
    const first = pay('k', work).catch((error) => error.message);
    try {
      await eventually(async () =>
        expect(await database.admin('select from pg_locks where not granted')).toHaveLength(1),
      );
      database.proxy.cutAll();
      await first;
      await meanwhile(await startReplica(way, table));
    } finally {
      await database.rival('select pg_advisory_unlock(1)');
      await database.rival('drop function stall cascade');
    }
    if (endsLease) await endLeases(table);
    return {
      first: await first,
      second: await outcomeOf(() => pay('k', () => way.joined(charge))),
    };
  }
  const stallsAtCommit = (tx: Statements) => tx.run(insert('', 'audit_log')).then(() => charge(tx));

  it.each(['commits', 'rolls back'] as const)(
    'is left to the record, if it later %s',
    async (how) => {
      let runs = 0;
      const { second } = await cutWhileStalled(how, () => (runs++, way.joined(stallsAtCommit)));
      expect([runs, second]).toEqual([1, how === 'commits' ? DONE.reason : 'receipt']);
      await expectOneCharge();
    },
  );

  it.each([
    ['commits', 'at COMMIT', stallsAtCommit],
    ['rolls back', 'at COMMIT', stallsAtCommit],
    ['rolls back', 'earlier', (tx: Statements) => tx.run('select pg_advisory_xact_lock(1)')],
  ] as const)('is not repeated after a write, if it %s once cut off %s', async (how, _, stalls) => {
    const { first, second } = await cutWhileStalled(how, async () => {
      await way.client.insert('earlier');
      await way.joined(stalls, 'serializable');
    });
    expect(second).toBe(how === 'commits' ? DONE.reason : first);
  });

  it.each([
    ['an error', (error: Error) => Promise.reject(error), expect.stringMatching(/connection/i)],
    ['a fallback', () => 'pending', 'pending'],
  ])('replays %s soon after the rollback, within the lease', async (_, recover, expected) => {
    const work = async () => {
      await way.client.insert('earlier');
      return way.joined(stallsAtCommit).catch(recover);
    };
    const options = { lease: 600_000, endsLease: false };
    const { first, second } = await cutWhileStalled('rolls back', work, options);
    expect([first, second]).toEqual([expected, first]);
    expect(await database.tags()).toEqual(['earlier']);
  });

  it.each(['commits', 'rolls back'] as const)(
    'is not repeated after a write, if it %s later than its lease ends',
    async (how) => {
      const work = async () => {
        await way.client.insert('earlier');
        await way.joined(stallsAtCommit);
      };
      let early: unknown;
      const { first, second } = await cutWhileStalled(how, work, {
        lease: 4000,
        meanwhile: async (replica) => void (early = await outcomeOf(() => replica('k', neverRuns))),
      });
      expect([early, second]).toEqual([first, how === 'commits' ? DONE.reason : first]);
      expect(await database.tags()).toEqual(how === 'commits' ? ['earlier', 'paid'] : ['earlier']);
    },
  );
});

describe.each(LEVELS)('a statement that fails within joinTransaction, under %s', (level) => {
  const way = useWay(byHand('pg'), () => database.proxy.url);

  it('leaves the record to tell of a lost COMMIT, after ROLLBACK TO', async () => {
    const { pay } = await start(way, ORDERS[1][1]());
    const work = async (tx: Statements) => {
      await tx.run('savepoint optional');
      await tx.run('select 1 / 0').then(undefined, () => tx.run('rollback to optional'));
      return charge(tx);
    };
    database.proxy.next(COMMIT, 'dropRequest');
    expect(await pay('k', () => way.joined(work, level))).toBe('receipt');
    await expectOneCharge();
  });

  it('stores no success if it is only caught, since COMMIT would roll back', async () => {
    const { pay } = await start(way);
    const work = (tx: Statements) =>
      charge(tx).finally(() => tx.run('select 1 / 0').then(undefined, String));
    await expect(pay('k', () => way.joined(work, level))).rejects.toMatchObject({ code: '25P02' });
  });
});
