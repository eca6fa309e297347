import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { DeferredRetryModule, DeferredRetryService } from '../../dist/esm/deferred/index.js';
import { IdempotencyModule, PostgresIdempotencyStore } from '../../dist/esm/idempotency/index.js';
import { library } from '../calls/app.js';
import { check, printTable } from '../report.js';
import { Chaos } from './chaos.js';
import { Database, DATABASE_FAULTS, openPool } from './database.js';
import { eventually } from './eventually.js';
import { ACCOUNTS, Shop, TABLES } from './shop.js';

const PAUSE_MS = 100;
/** A slow machine gets fewer calls, not a longer queue. */
const MOST_OPEN = 9;
const CHANCE_OF_DECLINE = 0.1;

/** `$1` lists the ids of the calls that succeeded. */
const AUDIT = `
  WITH effects AS (TABLE visits UNION ALL TABLE payments)
  SELECT
    (SELECT count(*) FROM visits) AS "plain writes",
    (SELECT count(*) FROM visits WHERE attempt > 1) AS "plain writes made by a retry",
    (SELECT count(*) FROM payments) AS "commits",
    (SELECT count(*) FROM payments WHERE attempt > 1) AS "commits made by a retry",
    (SELECT count(*) FROM receipts) AS "effects of jobs",
    (SELECT count(*) - count(DISTINCT id) FROM visits) AS "plain writes made twice",
    (SELECT count(*) - count(DISTINCT id) FROM payments) AS "transactions committed twice",
    (SELECT count(*) FROM unnest($1::int[]) AS id WHERE id NOT IN (SELECT id FROM effects))
      AS "successes with no effect",
    (SELECT count(*) FROM (TABLE payments EXCEPT TABLE receipts) AS lost)
      AS "committed jobs with no effect",
    (SELECT count(*) - count(DISTINCT (id, attempt)) FROM receipts) AS "jobs with two effects",
    (SELECT count(*) FROM (TABLE receipts EXCEPT TABLE payments) AS stray)
      AS "effects of rolled-back jobs"`;
/** These columns show that the run tested something. The others must be zero. */
const EXPECTED = [
  'plain writes',
  'plain writes made by a retry',
  'commits',
  'commits made by a retry',
  'effects of jobs',
];
const hasTested = (counts) => EXPECTED.every((name) => counts[name] > 0);

/** Plain writes, transactions and their jobs, made by two apps on one PostgreSQL. */
export class Writes {
  calls = 0;
  open = 0;
  /** Ids, at 8 bytes of heap each. */
  succeeded = [];
  totals = {};
  chaos = new Chaos([...DATABASE_FAULTS, 'conflict', 'declined payment', 'workers cut off']);

  constructor({ postgres, startProxy }) {
    Object.assign(this, { postgres, startProxy });
  }

  async start() {
    this.direct = openPool(this.postgres.url);
    await this.direct.query(TABLES);
    this.database = new Database(await this.startProxy(this.postgres), this.chaos);
    this.queueProxy = await this.startProxy(this.postgres);
    this.apps = [await this.startApp(), await this.startApp()];
    this.shops = this.apps.map((app) => app.get(Shop));
    this.jobs = this.apps[0].get(DeferredRetryService);
  }

  startApp() {
    const root = {
      module: class App {},
      imports: [
        library.RetryModule.forRoot(),
        IdempotencyModule.forRoot({
          store: new PostgresIdempotencyStore(this.direct),
          scope: 'shared',
        }),
        DeferredRetryModule.forRoot({
          queue: 'receipts',
          postgres: this.queueProxy.url,
          concurrency: 4,
          lease: '2s',
          pollInterval: '500ms',
        }),
      ],
      providers: [{ provide: Shop, useFactory: () => new Shop(this.database) }],
    };
    return NestFactory.createApplicationContext(root, { logger: false, abortOnError: false });
  }

  async round(ms) {
    const { chaos } = this;
    const timer = setInterval(() => this.open < MOST_OPEN && this.send(), PAUSE_MS);
    const whole = sleep(ms);
    await sleep(chaos.random() * ms);
    this.queueProxy.cutAll();
    chaos.occurred['workers cut off']++;
    await whole;
    // Only the first round has to wait for these.
    await eventually(() => Object.values(chaos.occurred).every((count) => count > 0));
    await eventually(async () => hasTested(await this.count()));
    clearInterval(timer);
    check(await eventually(() => this.isAtRest()), 'every write and every job ends');
    this.database.proxy.clear();
    this.totals = await this.count();
  }

  /** The two payments go to one account, so they mostly conflict. */
  send() {
    const { chaos } = this;
    const account = Math.floor(chaos.random() * ACCOUNTS);
    void this.call((id) => chaos.pick(this.shops).visit(id));
    for (const shop of this.shops) {
      const declined = chaos.random() < CHANCE_OF_DECLINE;
      void this.call((id) => shop.pay(id, account, declined));
    }
  }

  async call(method) {
    const id = this.calls++;
    this.open++;
    try {
      await method(id);
      this.succeeded.push(id);
    } catch (error) {
      if (error.message === 'declined') this.chaos.occurred['declined payment']++;
    } finally {
      this.open--;
    }
  }

  async isAtRest() {
    if (this.open > 0 || this.shops.some((shop) => shop.running > 0)) return false;
    // A COMMIT whose connection was cut may still be under way.
    const transactions = await this.direct.query(
      `SELECT FROM pg_locks WHERE relation IN ('visits'::regclass, 'payments'::regclass)`,
    );
    if (transactions.rowCount > 0) return false;
    const counts = await this.jobs.counts().catch(() => undefined);
    return counts !== undefined && counts.waiting + counts.active + counts.delayed === 0;
  }

  /** The tables are the witness, and not what the library reports. */
  async count() {
    const { rows } = await this.direct.query(AUDIT, [this.succeeded]);
    return rows[0];
  }

  async close() {
    await Promise.all(this.apps.map((app) => app.close()));
    await Promise.all([this.direct.end(), this.database.pool.end()]);
    await Promise.all([this.queueProxy.close(), this.database.proxy.close()]);
  }

  report() {
    this.chaos.report('Faults of PostgreSQL');
    const totals = Object.entries(this.totals);
    for (const [name, count] of totals) {
      if (EXPECTED.includes(name)) check(count > 0, `there are some ${name}`);
      else check(Number(count) === 0, `there are no ${name}`);
    }
    printTable(`Effects of ${this.calls} calls`, ['In the tables', 'Count'], totals);
  }
}
