import { BadRequestException } from '@nestjs/common';
import { Deferred } from '../../dist/esm/deferred/index.js';
import { Idempotent } from '../../dist/esm/idempotency/index.js';
import { library } from '../calls/app.js';
import { ATTEMPT_TIMEOUT_MS } from './database.js';
import { decorate } from './decorate.js';

const { Backoff, Retryable, RetryContext } = library;

export const ACCOUNTS = 8;
/** With no unique column, so that an effect that is repeated shows. */
export const TABLES = `
  CREATE TABLE accounts AS SELECT generate_series(0, ${ACCOUNTS - 1}) AS id, 0 AS balance;
  CREATE TABLE visits (id int, attempt int);
  CREATE TABLE payments (id int, attempt int);
  CREATE TABLE receipts (id int, attempt int)`;

const backoff = Backoff.exponential(20, { max: 200 });
const retryable = Retryable({ backoff, maxAttempts: 4, attemptTimeout: ATTEMPT_TIMEOUT_MS });

/** The methods under test. Nothing in them guards against a repeat. */
export class Shop {
  /** Attempts that are running, which may be long after their call has timed out. */
  running = 0;

  constructor(database) {
    this.database = database;
  }

  /** A plain write between two reads. */
  visit(id) {
    const { database } = this;
    return this.counted(async (attempt) => {
      await database.query(database.pool, 'SELECT 1');
      await database.query(database.pool, 'INSERT INTO visits VALUES ($1, $2)', [id, attempt]);
      await database.query(database.pool, 'SELECT 2');
    });
  }

  /** Each attempt's job names that attempt, so the job of one that was rolled back would show. */
  pay(id, account, declined) {
    const { database } = this;
    return this.counted((attempt) =>
      database.transaction('REPEATABLE READ', async (client) => {
        await database.query(client, 'INSERT INTO payments VALUES ($1, $2)', [id, attempt]);
        await database.exposed('a job', (tag) => this.sendReceipt(id, attempt, tag));
        const credit = 'UPDATE accounts SET balance = balance + 1 WHERE id = $1';
        await database.query(client, credit, [account]);
        if (declined) throw new BadRequestException('declined');
      }),
    );
  }

  async sendReceipt(id, attempt) {
    await this.database.transaction('READ COMMITTED', (client) =>
      this.database.query(client, 'INSERT INTO receipts VALUES ($1, $2)', [id, attempt]),
    );
  }

  async counted(work) {
    this.running++;
    try {
      await work(RetryContext.current().attempt);
    } finally {
      this.running--;
    }
  }
}

decorate(Shop.prototype, 'visit', [retryable]);
decorate(Shop.prototype, 'pay', [retryable]);
decorate(Shop.prototype, 'sendReceipt', [
  // Enough attempts, at these short waits, to outlast the lease of a record that was not released.
  Deferred({ backoff, maxAttempts: 1000 }),
  Idempotent({ key: () => RetryContext.current().idempotencyKey, transactional: true }),
]);
