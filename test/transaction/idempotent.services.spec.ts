import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Injectable, Post, UseInterceptors } from '@nestjs/common';
import { Retryable } from 'nestjs-retryable';
import { Deferred } from 'nestjs-retryable/deferred';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { from, lastValueFrom } from 'rxjs';
import { eventually, startApp } from '../deferred/queue-app.js';
import { createGate, logged, serve } from '../idempotency/apps.js';
import { closeAfterTest } from '../support/apps.js';
import type { Statements } from '../writes/sql/clients.js';
import { Transactional } from '../writes/sql/cls.js';
import { COMMIT, insert, useDatabase } from '../writes/sql/database.js';
import { KEYED, newStore, retries, startShop, TRANSACTIONAL } from './shop.js';
import {
  byCls,
  byHand,
  byOption,
  CONFLICT,
  Declined,
  LEVELS,
  rolledBack,
  useWay,
  WAYS,
  WAYS_BY_OPTION,
  type Open,
  type Way,
} from './ways.js';

const RECEIPT = `it's paid \\ ? $1 :name \0 🎉`;
const BOTH_KINDS: [string, Open][] = [
  ['joinTransaction', byHand('pg')],
  ['@nestjs-cls/transactional', byCls],
];

const database = useDatabase('postgres');
const charge = async (tx: Statements) => (await tx.insert('paid'), RECEIPT);
const neverRuns = () => Promise.reject(new Error('It ran again'));
const expectOneCharge = async () => expect(await database.tags()).toEqual(['paid']);
const untilOneWaits = () =>
  eventually(async () =>
    expect(await database.admin('select from pg_locks where not granted')).toHaveLength(1),
  );

async function start(way: Way, decorators?: unknown[], options = {}) {
  const { store, table } = newStore(database.server.url);
  const pay = await startShop({ store, ...way.options, ...options }, decorators);
  const states = async () =>
    (await database.admin(`select record from ${table}`)).map(
      (row) => JSON.parse(row.record).state,
    );
  return { pay, table, states };
}

describe.each(WAYS)('a transactional method that is called in a transaction of %s', (_, open) => {
  const way = useWay(open, () => database.proxy.url);

  it('has its record only if that commits', async () => {
    const { pay, states } = await start(way);
    await rolledBack(way, (tx) => pay('k', () => charge(tx)));
    await way.joined(async (tx) => {
      await pay('k', () => charge(tx));
      expect(await pay('k', neverRuns)).toBe(RECEIPT);
      expect(await states()).toEqual([]);
    });
    expect(await pay('k', neverRuns)).toBe(RECEIPT);
    await expectOneCharge();
  });

  it.each(LEVELS)('has a duplicate wait, and then replays, under %s', async (level) => {
    const { pay } = await start(way);
    const retried = await startShop({}, [Retryable()]);
    const gate = createGate();
    const first = way.joined((tx) => pay('k', () => charge(tx).finally(gate.pass)), level);
    await gate.reached;
    const second = retried('', () => way.joined(() => pay('k', neverRuns), level));
    await untilOneWaits();
    gate.open();
    expect(await Promise.all([first, second])).toEqual([RECEIPT, RECEIPT]);
    await expectOneCharge();
  });

  it('replays to a @Retryable opener that lost the reply to its COMMIT', async () => {
    const { pay } = await start(way);
    const retried = await startShop({}, [Retryable({ idempotent: true, retryOn: () => true })]);
    database.proxy.next(COMMIT, 'dropReply');
    expect(await retried('', () => way.joined((tx) => pay('k', () => charge(tx))))).toBe(RECEIPT);
    await expectOneCharge();
  });

  it('keeps its record through a rollback if it is not transactional', async () => {
    const { pay } = await start(way, [Idempotent(KEYED)]);
    await rolledBack(way, () => pay('k', () => 'charged'));
    expect(await pay('k', neverRuns)).toBe('charged');
  });
});

describe.each([...WAYS, ...WAYS_BY_OPTION])('a transactional method that opens %s', (_, open) => {
  const way = useWay(open, () => database.proxy.url);

  it.each(LEVELS)('is done with its commit, and not before, under %s', async (level) => {
    const { pay, states } = await start(way);
    const declined = (tx: Statements) => charge(tx).then(() => Promise.reject(new Declined()));
    await expect(pay('k', () => way.joined(declined, level))).rejects.toBeInstanceOf(Declined);
    const [inside, after] = [createGate(), createGate()];
    const first = pay('k', () =>
      way.joined((tx) => charge(tx).finally(inside.pass), level).finally(after.pass),
    );
    await inside.reached;
    await expect(pay('k', neverRuns)).rejects.toMatchObject({ reason: 'inProgress' });
    inside.open();
    await after.reached;
    expect(await states()).toEqual(['notStored']);
    after.open();
    expect([await first, await pay('k', neverRuns)]).toEqual([RECEIPT, RECEIPT]);
    await expectOneCharge();
  });

  it('cannot commit once its lease is lost', async () => {
    const { pay, table } = await start(way);
    const gate = createGate();
    const first = pay('k', () => way.joined((tx) => charge(tx).finally(gate.pass)));
    await gate.reached;
    await database.admin(`update ${table} set expires_at = now()`);
    await pay('k', () => way.joined(charge));
    gate.open();
    // Drizzle wraps the error of its COMMIT.
    expect(await first.catch((error) => error.cause ?? error)).toMatchObject({
      reason: 'leaseLost',
    });
    expect(await pay('k', neverRuns)).toBe(RECEIPT);
    await expectOneCharge();
  });

  it('does not run again after a lost reply to COMMIT', async () => {
    const { pay } = await start(way, [Idempotent(TRANSACTIONAL), Retryable()]);
    database.proxy.next(COMMIT, 'dropReply');
    await expect(pay('k', () => way.joined(charge))).rejects.toThrow();
    await expect(pay('k', () => way.joined(charge))).rejects.toThrow();
    await expectOneCharge();
  });

  it.each([
    ['above', () => [Retryable(), Idempotent(TRANSACTIONAL)]],
    ['below', () => [Idempotent(TRANSACTIONAL), Retryable()]],
  ])('is retried after a conflict by a @Retryable %s it', async (_, decorators) => {
    const { pay } = await start(way, decorators());
    let runs = 0;
    const work = async (tx: Statements) => {
      await charge(tx);
      if (++runs < 3) await tx.run(CONFLICT);
      return runs;
    };
    expect(await pay('k', () => way.joined(work, 'serializable'))).toBe(3);
    expect(await pay('k', neverRuns)).toBe(3);
    await expectOneCharge();
  });
});

describe.each(BOTH_KINDS)('a transactional method, with %s', (_, open) => {
  const way = useWay(open, () => database.server.url);

  it('may take longer than its lease, at any isolation level', async () => {
    const { pay } = await start(way, undefined, { lease: 1500 });
    const slow = (tx: Statements) => charge(tx).finally(() => sleep(1700));
    const levels = ['read committed', 'serializable'];
    await Promise.all(levels.map((level) => pay(level, () => way.joined(slow, level))));
    for (const level of levels) expect(await pay(level, neverRuns)).toBe(RECEIPT);
    expect(await database.tags()).toEqual(['paid', 'paid']);
  });

  it('goes on renewing its lease after a rollback', async () => {
    const { pay, table } = await start(way, undefined, { lease: 1500 });
    const expiry = () => database.admin(`select expires_at from ${table}`);
    await pay('k', async () => {
      await way
        .joined((tx) => charge(tx).then(() => tx.run(CONFLICT)), 'serializable')
        .catch(String);
      const before = await expiry();
      await eventually(async () => expect(await expiry()).not.toEqual(before), 10_000);
      return way.joined(charge);
    });
    await expectOneCharge();
  });

  it('stores its result though a duplicate has locked the committed record', async () => {
    const { pay, table } = await start(way);
    const first = pay('k', () =>
      way.joined(charge).finally(() => database.rival(`begin; select from ${table} for update`)),
    );
    await Promise.race([first, untilOneWaits()]);
    await database.rival('rollback');
    expect([await first, await pay('k', neverRuns)]).toEqual([RECEIPT, RECEIPT]);
  });

  it('replays a failure that came after its commit', async () => {
    const { pay } = await start(way);
    const work = () => way.joined(charge).then(() => Promise.reject(new Declined('Too late')));
    await expect(pay('k', work)).rejects.toThrow('Too late');
    await expect(pay('k', neverRuns)).rejects.toThrow('Too late');
    await expectOneCharge();
  });

  it('says so if it wrote and joined no transaction, but not if it only read', async () => {
    const { pay } = await start(way);
    for (const work of [() => way.client.transaction(charge), neverRuns])
      await expect(pay('k', work)).rejects.toThrow('wrote without joining a transaction');
    await expectOneCharge();
    expect(await pay('read', async () => (await way.client.find('paid'), 1))).toBe(1);
  });

  it('is done with a commit whose only write is a job', async () => {
    const { orders, reaches } = await startApp(database.server, {
      module: { ...way.options, worker: false },
    });
    const { pay, states } = await start(way);
    await pay('k', async () => {
      await way.joined(() => orders.notify());
      expect(await states()).toEqual(['notStored']);
    });
    await reaches({ waiting: 1 });
  });

  it('gives a job exactly one effect', async () => {
    let runs = 0;
    @Injectable()
    class Ledger {
      @Deferred({ backoff: 1 })
      @Idempotent(TRANSACTIONAL)
      async book(_key: string) {
        await way.joined(async (tx) => {
          await charge(tx);
          if (++runs === 1) await tx.run(CONFLICT);
        });
      }
    }
    const { store } = newStore(database.server.url);
    const { app, reaches } = await startApp(database.server, {
      imports: [IdempotencyModule.forRoot({ store, scope: 'shared', ...way.options })],
      providers: [Ledger],
      module: way.options,
    });
    for (let nth = 0; nth < 2; nth++) {
      await way.joined(() => app.get(Ledger).book('k'));
      await reaches();
    }
    expect(runs).toBe(2);
    await expectOneCharge();
  });

  describe.each(['express', 'fastify'] as const)('on a route of %s', (platform) => {
    it.each(['around', 'inside'])('has one effect, with the transaction %s it', async (where) => {
      let runs = 0;
      let outer: Statements;
      const around = {
        intercept: (_context, next) =>
          from(way.joined((tx) => ((outer = tx), lastValueFrom(next.handle())))),
      };
      const work = async (tx: Statements) => {
        await charge(tx);
        if (++runs === 1) throw new Declined();
        return { runs };
      };
      @Controller()
      @UseInterceptors(...(where === 'around' ? [around] : []))
      class Payments {
        @Post('pay')
        @Idempotent({ transactional: true })
        pay() {
          return where === 'around' ? work(outer) : way.joined(work);
        }
      }
      const { post } = await serve(
        platform,
        { imports: [retries()], controllers: [Payments] },
        { store: newStore(database.server.url).store, ...way.options },
      );
      expect((await post('/pay')).status).toBeGreaterThanOrEqual(500);
      expect(await post('/pay')).toMatchObject({
        status: 201,
        text: '{"runs":2}',
        replayed: false,
      });
      expect(await post('/pay')).toMatchObject({ status: 201, text: '{"runs":2}', replayed: true });
      await expectOneCharge();
    });
  });
});

describe.each([
  ['joinTransaction', byHand('pg')],
  ["the module's option", byOption('pg')],
])('a transactional method on pg, with %s', (_, open) => {
  const way = useWay(open, () => database.server.url);

  it('does not wait for itself when it opens a second transaction inside the first', async () => {
    const { pay } = await start(way);
    const audit = (tx: Statements) => tx.run(insert('audited', 'audit_log'));
    const work = (tx: Statements) => charge(tx).finally(() => way.joined(audit, 'serializable'));
    expect(await pay('k', () => way.joined(work, 'serializable'))).toBe(RECEIPT);
    expect(await database.tags('audit_log')).toEqual(['audited']);
  });

  it('keeps the order of statements that are not awaited', async () => {
    const { pay } = await start(way);
    const work = (tx: Statements) =>
      Promise.all([tx.insert('new'), tx.run(`update entry set tag = 'paid'`)]).then(() => {});
    await pay('k', () => way.joined(work));
    await expectOneCharge();
  });

  it("may have its store on the app's pool of two, from the first call on", async () => {
    const own = closeAfterTest(await open(database.server.url));
    const { table } = newStore(database.server.url);
    const store = new PostgresIdempotencyStore(own.client.handle, { table });
    const pay = await startShop({ store, ...own.options });
    const keys = ['a', 'b', 'c', 'd', 'e', 'f'];
    await Promise.all(keys.map((key) => own.joined((tx) => pay(key, () => charge(tx)))));
    await Promise.all(keys.map((key) => pay(key + key, () => own.joined(charge))));
    expect(await database.tags()).toHaveLength(12);
    expect(logged).toEqual([]);
  });
});

describe('@Transactional', () => {
  const way = useWay(byCls, () => database.server.url);
  const chargeAfter = (failures: number) => async () => {
    await (way.options.transaction!() as any).query(insert('paid'));
    if (failures-- > 0) throw new Declined();
    return RECEIPT;
  };

  it.each([
    ['above', () => [Transactional(), Idempotent(TRANSACTIONAL)]],
    ['below', () => [Idempotent(TRANSACTIONAL), Transactional()]],
  ])('may be %s @Idempotent on a method', async (_, decorators) => {
    const { pay } = await start(way, decorators());
    const work = chargeAfter(1);
    await expect(pay('k', work)).rejects.toBeInstanceOf(Declined);
    expect([await pay('k', work), await pay('k', neverRuns)]).toEqual([RECEIPT, RECEIPT]);
    await expectOneCharge();
  });

  it.each(
    (['express', 'fastify'] as const).flatMap((platform) =>
      ['above', 'below', 'service'].map((path) => [platform, path] as const),
    ),
  )('works on a route of %s: %s', async (platform, path) => {
    const work = chargeAfter(1);
    class Ledger {
      @Transactional()
      book() {
        return work();
      }
    }
    @Controller()
    class Payments {
      @Post('above')
      @Transactional()
      @Idempotent({ transactional: true })
      above() {
        return work();
      }

      @Post('below')
      @Idempotent({ transactional: true })
      @Transactional()
      below() {
        return work();
      }

      @Post('service')
      @Idempotent({ transactional: true })
      service() {
        return new Ledger().book();
      }
    }
    const { post } = await serve(
      platform,
      { imports: [retries()], controllers: [Payments] },
      { store: newStore(database.server.url).store, ...way.options },
    );
    expect((await post(`/${path}`)).status).toBeGreaterThanOrEqual(500);
    expect(await post(`/${path}`)).toMatchObject({ status: 201, text: RECEIPT, replayed: false });
    expect(await post(`/${path}`)).toMatchObject({ status: 201, text: RECEIPT, replayed: true });
    await expectOneCharge();
  });
});

describe('a duplicate that comes between the commit and the result', () => {
  const way = useWay(byHand('pg'), () => database.proxy.url);

  it('gets the result, though the store is slow to take it', async () => {
    const query = async (statement: any) => {
      if (statement.values?.[2]?.includes('"returned"')) await sleep(100);
      return way.client.handle.query(statement);
    };
    const { table } = newStore(database.server.url);
    const pay = await startShop({ store: new PostgresIdempotencyStore({ query }, { table }) });
    let duplicate: Promise<unknown> | undefined;
    await pay('k', async () => {
      await way.joined(charge);
      duplicate = pay('k', neverRuns);
      await sleep(1);
      return RECEIPT;
    });
    expect(await duplicate).toBe(RECEIPT);
    await expectOneCharge();
  });
});
