import type { Reader } from '../../settings/setting.js';

export const CLEARING_BATCH = 1000;

/** Any number will do, so long as every replica uses the same. */
const CREATION_LOCK = 7_310_593_858_020_254;

/** PostgreSQL cuts names at 63 characters, and the index's name adds 7 to the table's. */
export const readTableName: Reader<string> = (value, setting) => {
  const name = typeof value === 'string' ? value.trim() : '';
  return /^([a-z_][a-z\d_]{0,62}\.)?[a-z_][a-z\d_]{0,55}$/.test(name)
    ? name
    : setting.reject(value, "Use 'table' or 'schema.table': up to 56 of a-z, 0-9 and _.");
};

export type Statements = Record<'create' | 'put' | 'remove' | 'clearExpired', string>;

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

    // Gives the other record, or NULL once written, or no row if another session wrote meanwhile.
    // Looking first keeps a duplicate from locking the row, which would cost a write to disk.
    put: `
      WITH other AS (
        SELECT record FROM ${table} WHERE id = $1 AND record <> $2 AND expires_at > now()
      ), written AS (
        INSERT INTO ${table} AS old (id, record, expires_at)
        SELECT $1, $3, now() + $4 * interval '1 millisecond' WHERE NOT EXISTS (SELECT FROM other)
        ON CONFLICT (id) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at
        WHERE old.record = $2 OR old.expires_at <= now()
        RETURNING NULL::text
      )
      SELECT * FROM other UNION ALL SELECT * FROM written`,

    remove: `DELETE FROM ${table} WHERE id = $1 AND record = $2`,

    clearExpired: `
      DELETE FROM ${table} WHERE id = ANY (ARRAY(
        SELECT id FROM ${table} WHERE expires_at <= now()
        LIMIT ${CLEARING_BATCH} FOR UPDATE SKIP LOCKED
      ))`,
  };
}
