import { readOptions } from '../../settings/read-options.js';
import { Setting } from '../../settings/setting.js';
import { digest } from '../../serialization/digest.js';
import { plain } from '../../transaction/sql.js';
import type { IdempotencyStore } from './idempotency-store.js';
import { JoinableRecords, untilSettled } from './joinable-records.js';
import {
  CLEARING_BATCH,
  readTableName,
  statementsFor,
  type Statements,
} from './postgres-statements.js';

interface QueryResult {
  rows: { record: string | null }[];
  rowCount: number | null;
}

/** The part of a pg `Pool` that the store uses. */
export interface PostgresPool {
  query(statement: { text: string; name?: string; values?: unknown[] }): Promise<QueryResult>;
}

export interface PostgresIdempotencyStoreOptions {
  /**
   * `'table'` or `'schema.table'`. Give each service that shares a database its own.
   * Default: `'idempotency_records'`.
   */
  table?: string;
}

const UNDEFINED_TABLE = '42P01';
/** How a lost race shows where the default isolation level is above READ COMMITTED. */
const SERIALIZATION_FAILURE = '40001';
/** A prepared statement is missing, or is there already: a pooler is swapping sessions. */
const SESSION_SWAPPED = ['26000', '42P05'];

/** One row for each record, in a table made on first use. The pool stays its owner's to close. */
export class PostgresIdempotencyStore implements IdempotencyStore {
  /** @internal */
  readonly joinable: JoinableRecords;
  private readonly statements: Statements;
  private readonly putText: string;
  /** Planning `put` costs more than running it, so it is prepared wherever that works. */
  private preparedName: string | undefined;
  private creation: Promise<unknown> | undefined;

  constructor(
    private readonly pool: PostgresPool,
    options: PostgresIdempotencyStoreOptions = {},
  ) {
    const setting = new Setting('PostgresIdempotencyStore');
    if (typeof pool?.query !== 'function') {
      setting.child('pool').reject(typeof pool, 'Use a pg pool: new Pool({ connectionString }).');
    }
    const { table } = readOptions(options, setting, { table: readTableName });
    this.statements = statementsFor(table ?? 'idempotency_records');
    this.putText = plain(this.statements.put);
    this.preparedName = `idempotency_${digest(this.putText)}`;
    this.joinable = new JoinableRecords(
      this.statements,
      async (text, values) => (await this.query(text, values)).rows,
    );
  }

  put(id: string, claim: string, record: string, ttlMs: number): Promise<string | undefined> {
    return untilSettled(async () => {
      try {
        const { rows } = await this.query(
          this.putText,
          [id, claim, record, ttlMs],
          this.preparedName,
        );
        return rows.length > 0 ? (rows[0].record ?? '') : undefined;
      } catch (error) {
        if (SESSION_SWAPPED.some((code) => hasCode(error, code))) this.preparedName = undefined;
        else if (!hasCode(error, SERIALIZATION_FAILURE)) throw error;
        return undefined;
      }
    });
  }

  async remove(id: string, claim: string): Promise<void> {
    await this.query(this.statements.remove, [id, claim]);
  }

  async clearExpired(): Promise<void> {
    let cleared: number | null;
    do cleared = (await this.query(this.statements.clearExpired)).rowCount;
    while (cleared === CLEARING_BATCH);
  }

  /** Creating only what proves missing lets a role with no CREATE right use a migrated table. */
  private async query(text: string, values?: unknown[], name?: string): Promise<QueryResult> {
    try {
      return await this.pool.query({ text, values, name });
    } catch (error) {
      if (!hasCode(error, UNDEFINED_TABLE)) throw error;
    }
    await (this.creation ??= this.pool
      .query({ text: this.statements.create })
      .finally(() => (this.creation = undefined)));
    return this.pool.query({ text, values, name });
  }
}

function hasCode(error: unknown, code: string): boolean {
  return (error as { code?: unknown } | undefined)?.code === code;
}
