import type { Reader } from '../../settings/setting.js';
import { DATABASE_ID, type Change } from '../../transaction/sql.js';

export const CLEARING_BATCH = 1000;

/**
 * Ends the id of a row that stands in for one which a transaction has locked, and whose lease can
 * therefore not be renewed. It holds an ordinary record, and counts only while the other is not live.
 */
export const STAND_IN = ':stand-in';

/** Any number will do, so long as every replica uses the same. */
const CREATION_LOCK = 7_310_593_858_020_254;

/** PostgreSQL cuts names at 63 characters, and the index's name adds 7 to the table's. */
export const readTableName: Reader<string> = (value, setting) => {
  const name = typeof value === 'string' ? value.trim() : '';
  return /^([a-z_][a-z\d_]{0,62}\.)?[a-z_][a-z\d_]{0,55}$/.test(name)
    ? name
    : setting.reject(value, "Use 'table' or 'schema.table': up to 56 of a-z, 0-9 and _.");
};

/** Not `now()`, which stands still in a user's transaction. */
const NOW = 'statement_timestamp()';
const EXPIRY = `${NOW} + $4 * interval '1 millisecond'`;

export interface Statements extends Record<
  'create' | 'identify' | 'read' | 'remove' | 'clearExpired',
  string
> {
  put: Change;
  replace(how: { when?: string; lock?: string }): Change;
}

export function statementsFor(tableName: string): Statements {
  const parts = tableName.split('.');
  const table = parts.map((part) => `"${part}"`).join('.');
  return {
    // One transaction. Without the lock, IF NOT EXISTS fails when two sessions create at once.
    create: `
      SELECT pg_advisory_xact_lock(${CREATION_LOCK});
      CREATE TABLE IF NOT EXISTS ${table} (
        id text COLLATE "C" PRIMARY KEY,
        record text NOT NULL,
        expires_at timestamptz NOT NULL
      );
      CREATE INDEX IF NOT EXISTS "${parts.at(-1)}_expiry" ON ${table} (expires_at)`,

    // Fails while the table is missing, and so has it made.
    identify: `SELECT ${DATABASE_ID} AS record, (SELECT 1 FROM ${table} LIMIT 0)`,

    // Gives the other record, or NULL once written, or no row if another session wrote meanwhile.
    // Looking first keeps a duplicate from locking the row, which would cost a write to disk.
    put: {
      with: (allowed) => `
        other AS (
          SELECT record FROM ${table}
          WHERE id IN ($1, $1 || '${STAND_IN}') AND record <> $2 AND expires_at > ${NOW}
          ORDER BY id LIMIT 1
        ), written AS (
          INSERT INTO ${table} AS old (id, record, expires_at)
          SELECT $1, $3, ${EXPIRY} WHERE ${allowed} AND NOT EXISTS (SELECT FROM other)
          ON CONFLICT (id) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at
          WHERE old.record = $2 OR old.expires_at <= ${NOW}
          RETURNING NULL::text
        )`,
      select: 'SELECT * FROM other UNION ALL SELECT * FROM written',
    },

    // As `put`, but only in place of the record $2 or $5. Gives no row if there is neither.
    replace: ({ when = 'true', lock = '' }) => ({
      with: (allowed) => `
        written AS (
          UPDATE ${table} SET record = $3, expires_at = ${EXPIRY} WHERE id = (
            SELECT id FROM ${table} WHERE id = $1 AND record IN ($2, $5) AND ${allowed} AND ${when}
            FOR UPDATE ${lock}
          ) RETURNING NULL::text
        )`,
      select: 'SELECT * FROM written',
    }),

    read: `SELECT record FROM ${table} WHERE id = $1`,

    remove: `DELETE FROM ${table} WHERE id = $1 AND record = $2`,

    clearExpired: `
      DELETE FROM ${table} WHERE id = ANY (ARRAY(
        SELECT id FROM ${table} WHERE expires_at <= now()
        LIMIT ${CLEARING_BATCH} FOR UPDATE SKIP LOCKED
      ))`,
  };
}
