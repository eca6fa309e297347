import type { Reader } from '../../settings/setting.js';
import { DATABASE_ID, type Change } from '../../transaction/sql.js';

export const CLEARING_BATCH = 1000;

/**
 * Ends the id of a row that stands in for one which a transaction has locked, and whose lease can
 * therefore not be renewed. It holds an ordinary record, and yields to a live one in that row.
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
export const SEES_A_SNAPSHOT =
  "current_setting('transaction_isolation') IN ('repeatable read', 'serializable')";

export interface Statements extends Record<
  'create' | 'identify' | 'read' | 'remove' | 'clearExpired',
  string
> {
  put: Change;
  putJoined: Change;
  replace(how: { when?: string; lock?: string }): Change;
}

export function statementsFor(tableName: string): Statements {
  const parts = tableName.split('.');
  const table = parts.map((part) => `"${part}"`).join('.');
  // One id at a time: for two, the planner would scan a small table, and keep that plan as it grew.
  const otherAt = (id: string): string =>
    `(SELECT record FROM ${table} WHERE id = ${id} AND record <> $2 AND expires_at > ${NOW})`;
  // Gives the other record, or NULL once written, or no row if another session wrote meanwhile.
  // Looking first keeps a duplicate from locking the row, which would cost a write to disk.
  const put: Change = {
    with: (allowed) => `
        other AS (
          SELECT record FROM coalesce(${otherAt('$1')}, ${otherAt(`$1 || '${STAND_IN}'`)}) AS record
          WHERE record IS NOT NULL
        ), written AS (
          INSERT INTO ${table} AS old (id, record, expires_at)
          SELECT $1, $3, ${EXPIRY} WHERE ${allowed} AND NOT EXISTS (SELECT FROM other)
          ON CONFLICT (id) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at
          WHERE old.record = $2 OR old.expires_at <= ${NOW}
          RETURNING NULL::text
        )`,
    select: 'SELECT * FROM other UNION ALL SELECT * FROM written',
  };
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

    put,

    // A snapshot may be older than a stand-in. To insert over a row that it cannot see gives 40001.
    putJoined: {
      with: (allowed) => `${put.with(allowed)}, probe AS (
          INSERT INTO ${table} (id, record, expires_at)
          SELECT id || '${STAND_IN}', record, expires_at FROM ${table}
          WHERE id = $1 AND ${SEES_A_SNAPSHOT} AND ${allowed} AND NOT EXISTS (SELECT FROM other)
          ON CONFLICT (id) DO NOTHING
        )`,
      select: put.select,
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

    // A row stays while its stand-in is live, since its holder may yet mark it.
    clearExpired: `
      DELETE FROM ${table} WHERE id = ANY (ARRAY(
        SELECT id FROM ${table} AS old WHERE expires_at <= now()
        AND (SELECT expires_at > now() FROM ${table} WHERE id = old.id || '${STAND_IN}') IS NOT TRUE
        LIMIT ${CLEARING_BATCH} FOR UPDATE SKIP LOCKED
      ))`,
  };
}
