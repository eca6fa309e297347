import { AttemptTimeoutError } from 'nestjs-retryable';
import type { Client, Connect } from './clients.js';
import {
  COMMIT,
  credit,
  failedOn,
  latch,
  startApp,
  succeededOn,
  unavailable,
  type Database,
  type Outcome,
} from './database.js';

const TIMED = { attemptTimeout: 250 };

/** What holds through every client: never two effects, and a retry wherever there was none. */
export function keepsTheContract(database: Database, connect: Connect) {
  const { tags } = database;
  let db: Client;
  let { call, settled } = {} as Awaited<ReturnType<typeof startApp>>;

  beforeAll(async () => {
    db = await connect(database.proxy.url);
  }, 120_000);
  afterAll(() => db.close());
  beforeEach(async () => {
    ({ call, settled } = await startApp({}, db.provider));
  });

  const order = () => db.transaction(async (tx) => tx.insert('order'));

  describe('outside a transaction', () => {
    it('does not repeat a write after a later failure', async () => {
      const outcome = await call(async () => {
        await db.insert('order');
        throw unavailable();
      });
      expect([outcome, await tags()]).toEqual([failedOn(1), ['order']]);
    });

    it('retries after a read', async () => {
      const outcome = await call(async (run) => {
        await db.find('order');
        if (run === 1) throw unavailable();
        await db.insert('order');
      });
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it.each([
      ['dropRequest', []],
      ['dropReply', ['order']],
    ] as const)('does not repeat a returned write after %s', async (fault, rows) => {
      database.proxy.next(/order/, fault);
      expect([await call(() => db.insert('order')), await tags()]).toEqual([failedOn(1), rows]);
    });

    it.each(['dropRequest', 'dropReply'] as const)('retries a read after %s', async (fault) => {
      database.proxy.next(/order/, fault);
      expect(await call(() => db.find('order'))).toEqual(succeededOn(2));
    });

    it("retries a read that is lost just after another call's write", async () => {
      const lost = latch();
      database.proxy.next(/order/, 'dropReply');
      database.proxy.next(/other/, 'dropReply');
      const outcomes = await Promise.all([
        call(() => lost.opened.then(() => db.find('other'))),
        call(() => db.insert('order')).finally(lost.open),
      ]);
      expect([outcomes, await tags()]).toEqual([[succeededOn(2), failedOn(1)], ['order']]);
    });

    it('retries a read that times out, and stops the write after it', async () => {
      const [retried, woke] = [latch(), latch()];
      const outcome = await call(async (run) => {
        if (run === 2) retried.open();
        await db.find('order');
        if (run === 1) await retried.opened;
        if (run === 2) await woke.opened;
        await Promise.resolve(db.insert('order')).finally(woke.open);
      }, TIMED);
      await settled();
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it('does not repeat a write that times out', async () => {
      await db.find('order');
      database.proxy.next(/order/, 300);
      const outcome = await call(async () => db.insert('order'), TIMED);
      await settled();
      expect([outcome, await tags()]).toEqual([failedOn(1), ['order']]);
    });
  });

  describe('in a transaction', () => {
    it('retries what was rolled back', async () => {
      const outcome = await call((run) =>
        db.transaction(async (tx) => {
          await tx.insert('order');
          if (run === 1) throw unavailable();
        }),
      );
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it('does not repeat what was committed', async () => {
      const outcome = await call(async () => {
        await order();
        throw unavailable();
      });
      expect([outcome, await tags()]).toEqual([failedOn(1), ['order']]);
    });

    it.each(['dropRequest', 'dropReply'] as const)('retries a write after %s', async (fault) => {
      database.proxy.next(/order/, fault);
      expect([await call(order), await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it.each([
      ['dropRequest', []],
      ['dropReply', ['order']],
    ] as const)('does not repeat a COMMIT after %s', async (fault, rows) => {
      database.proxy.next(COMMIT, fault);
      expect([await call(order), await tags()]).toEqual([failedOn(1), rows]);
    });

    it('retries a deadlock', async () => {
      const deadlock = await database.prepareDeadlock();
      const outcome = await call(async (run) => {
        await deadlock.finished();
        await db.transaction(async (tx) => {
          await tx.insert('order');
          await tx.run(credit(1));
          if (run === 1) await deadlock.closeCycle();
          await tx.run(credit(2));
        });
      });
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it('retries a serialization failure', async () => {
      const isolate =
        database.dialect === 'mysql'
          ? 'set innodb_snapshot_isolation = on'
          : 'set transaction isolation level repeatable read';
      const [read, changed] = [latch(), latch()];
      void read.opened.then(() => database.admin(credit(1))).then(changed.open);
      const outcome = await call(() =>
        db.transaction(async (tx) => {
          await tx.run(isolate);
          await tx.find('order');
          await tx.insert('order');
          read.open();
          await changed.opened;
          await tx.run(credit(1));
        }),
      );
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['order']]);
    });

    it('does not retry a timeout, since the attempt may yet commit', async () => {
      const timedOut = latch();
      const outcome = await call(
        async () =>
          db.transaction(async (tx) => {
            await timedOut.opened;
            await tx.insert('order');
          }),
        TIMED,
      );
      timedOut.open();
      await settled();
      const error = expect.any(AttemptTimeoutError);
      expect([outcome, await tags()]).toEqual([{ runs: 1, error }, ['order']]);
    });

    it("turns a superseded attempt's COMMIT into a ROLLBACK", async () => {
      const finished = latch();
      const outcome = await call(
        async (run) =>
          db.transaction(async (tx) => {
            await tx.insert(`run ${run}`);
            if (run === 1) await finished.opened;
          }),
        { ...TIMED, idempotent: true },
      );
      finished.open();
      await settled();
      // Either connection would now commit what was left open on it.
      await Promise.all([1, 2].map(() => db.transaction(async (tx) => tx.find('order'))));
      expect([outcome, await tags()]).toEqual([succeededOn(2), ['run 2']]);
    });
  });

  describe("in another call's transaction", () => {
    async function nested(guest: (tx: any, ownerRun: number, run: number) => Promise<unknown>) {
      const guestRuns: number[] = [];
      const outcome = await call((ownerRun) =>
        db.transaction(async (tx) => {
          const { runs, error } = await call((run) => guest(tx, ownerRun, run));
          guestRuns.push(runs);
          if (error) throw error;
        }),
      );
      return { ...outcome, guestRuns, rows: await tags() };
    }

    it('leaves the retry to the owner once it has written, even after a retry of its own', async () => {
      const outcome = await nested(async (tx, ownerRun, run) => {
        await tx.find('order');
        if (ownerRun === 1 && run === 1) throw unavailable();
        await tx.insert('order');
        if (ownerRun === 1) throw unavailable();
      });
      expect(outcome).toEqual({ ...succeededOn(2), guestRuns: [2, 1], rows: ['order'] });
    });

    it('leaves the retry to the owner when its read loses the connection', async () => {
      database.proxy.next(/order/, 'dropReply');
      const outcome = await nested(async (tx) => {
        await tx.find('order');
        await tx.insert('order');
      });
      expect(outcome).toEqual({ ...succeededOn(2), guestRuns: [1, 1], rows: ['order'] });
    });

    it('leaves a deadlock to the owner', async () => {
      const deadlock = await database.prepareDeadlock();
      const outcome = await nested(async (tx, ownerRun) => {
        await deadlock.finished();
        await tx.insert('order');
        await tx.run(credit(1));
        if (ownerRun === 1) await deadlock.closeCycle();
        await tx.run(credit(2));
      });
      expect(outcome).toEqual({ ...succeededOn(2), guestRuns: [1, 1], rows: ['order'] });
    });
  });

  describe('with 200 calls on a pool of two', () => {
    const ALL = Array.from({ length: 200 }, (_, at) => `call ${at}`);

    it('judges each by its own statements', async () => {
      const failOnce = (run: number) => (run === 1 ? Promise.reject(unavailable()) : undefined);
      const kinds: [(tag: string, run: number) => PromiseLike<unknown>, Outcome][] = [
        [(tag, run) => db.insert(tag).then(() => failOnce(run)), failedOn(1)],
        [
          (tag, run) => db.transaction(async (tx) => tx.insert(tag)).then(() => failOnce(run)),
          failedOn(1),
        ],
        [
          (tag, run) => db.transaction(async (tx) => tx.insert(tag).then(() => failOnce(run))),
          succeededOn(2),
        ],
        [(tag, run) => db.find(tag).then(() => failOnce(run) ?? db.insert(tag)), succeededOn(2)],
      ];
      const outcomes = await Promise.all(
        ALL.map((tag, at) => call((run) => kinds[at % 4][0](tag, run))),
      );
      expect(await tags()).toEqual(ALL.toSorted());
      expect(outcomes).toEqual(ALL.map((_, at) => kinds[at % 4][1]));
    });

    it('retries just those whose lost connection took their write back', async () => {
      const struck = (at: number) => at % 10 < 3;
      for (const [at, tag] of ALL.entries()) {
        if (struck(at)) database.proxy.next(new RegExp(`${tag};`), 'dropReply');
      }
      const work = (tag: string, at: number) => async () => {
        if (at % 10 === 0) return db.insert(`${tag};`);
        if (at % 10 === 1) return db.transaction(async (tx) => tx.insert(`${tag};`));
        await db.find(`${tag};`);
        await db.insert(`${tag};`);
      };
      const outcomes = await Promise.all(ALL.map((tag, at) => call(work(tag, at))));
      expect(await tags()).toEqual(ALL.map((tag) => `${tag};`).sort());
      expect(outcomes).toEqual(
        ALL.map((_, at) => (at % 10 === 0 ? failedOn(1) : succeededOn(struck(at) ? 2 : 1))),
      );
    });
  });
}
