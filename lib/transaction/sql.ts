/** What tells one database from all others. A standby that takes over has the same. */
export const DATABASE_ID = `(SELECT system_identifier FROM pg_control_system()) || '/' || current_database()`;

/** A query for one value, with `$1` for its first parameter. */
export interface Query {
  /** The entries of its `WITH`. Any that write must do so only where `allowed` holds. */
  readonly with?: (allowed: string) => string;
  readonly select: string;
}

/** The query as it is run outside a user's transaction. */
export function plain(query: Query): string {
  return `WITH ${query.with!('true')} ${query.select}`;
}

/**
 * One statement that runs `query` only inside a transaction on `database`. Its row has the `problem`, if
 * there is one, or else the `value`: NULL if the query gives no row, and '' for a NULL.
 *
 * The values are written into the text. That is one form for all clients, and makes pg send it as one
 * message, whose time equals its transaction's exactly when no `BEGIN` came before it.
 */
export function guarded(query: Query, values: readonly unknown[], database: string): string {
  const own = query.with ? `, ${query.with('(SELECT problem IS NULL FROM guard)')}` : '';
  const rest = `${own}
    SELECT problem, CASE WHEN problem IS NULL THEN (
      SELECT coalesce(value::text, '') FROM (${query.select}) AS answer (value)
    ) END AS value FROM guard`;
  return `
    WITH guard AS (SELECT CASE
      WHEN statement_timestamp() = transaction_timestamp() THEN 'none'
      WHEN ${DATABASE_ID} <> ${literal(database)} THEN 'elsewhere'
    END AS problem)${rest.replaceAll(/\$(\d+)/g, (_, nth: string) => literal(values[Number(nth) - 1]))}`;
}

/** Also `?` and `$` are escaped, which Knex and MikroORM would take for parameters. */
function literal(value: unknown): string {
  if (value === null || value === undefined) return 'NULL';
  if (typeof value === 'number' || typeof value === 'boolean') return String(value);
  const escaped = (value as string).replaceAll(/['\\?$\0]/g, (character) => {
    return `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`;
  });
  return `E'${escaped}'`;
}
