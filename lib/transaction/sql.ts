/** What tells one database from all others. A standby that takes over has the same. */
export const DATABASE_ID = `(pg_control_system()).system_identifier || '/' || current_database()`;

/** SQL for one value, with `$1` for its first parameter. */
export type Query = Change | Call;

export interface Change {
  /** The entries of its `WITH`. Any that write must do so only where `allowed` holds. */
  readonly with: (allowed: string) => string;
  readonly select: string;
}

interface Call {
  /** The call of a function. */
  readonly call: string;
}

/** The change as it is made outside a user's transaction. */
export function plain(change: Change): string {
  return `WITH ${change.with('true')} ${change.select}`;
}

/**
 * One statement that runs `query` only inside a transaction on `database`. Its `answer` is the name of
 * the problem, if there is one, or else `=` and the value, which is '' for a NULL. It is NULL for no row.
 *
 * The values are written into the text. That is one form for all clients, and makes pg send it as one
 * message, whose time equals its transaction's exactly when no `BEGIN` came before it.
 */
export function guarded(query: Query, values: readonly unknown[], database: string): string {
  const fill = (text: string): string =>
    text.replaceAll(/\$(\d+)/g, (_, nth: string) => literal(values[Number(nth) - 1]));
  const problem = `CASE
    WHEN statement_timestamp() = transaction_timestamp() THEN 'none'
    WHEN ${DATABASE_ID} <> ${literal(database)} THEN 'elsewhere' END`;
  // With no `WITH` or subquery, which would take the server longer to plan than the check to run.
  if ('call' in query)
    return `SELECT coalesce(${problem}, concat('=', ${fill(query.call)})) AS answer`;
  return `
    WITH guard AS (SELECT ${problem} AS problem), ${fill(query.with('(SELECT problem IS NULL FROM guard)'))}
    SELECT coalesce(problem, (
      SELECT concat('=', value) FROM (${fill(query.select)}) AS found (value)
    )) AS answer FROM guard`;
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
