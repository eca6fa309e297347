// A pooler in transaction mode, such as PgBouncer, lends a session for one transaction at a time. A
// `SET` would be lost to the queue's next query, and found by the app's: `FROM job` would then read
// the queue's table. A client cannot tell the pooler's mode, so this holds for every pooler.
import type pg from 'pg';

/** A process that hangs in mid-transaction must not keep its job's row locked. */
const IDLE_LIMIT = "idle_in_transaction_session_timeout TO '30s'";

/** A pooler makes up the process id that it greets a client with, since no one process serves it. */
export async function isPooled(client: pg.PoolClient): Promise<boolean> {
  const { rows } = await client.query<{ pid: number }>('SELECT pg_backend_pid() AS pid');
  return rows[0].pid !== (client as { processID?: number }).processID;
}

/** Runs `query` in a transaction that `setting` does not outlast. On failure, discard the client. */
export async function queryWithSetting(
  client: pg.PoolClient,
  setting: string,
  query: pg.QueryConfig,
): Promise<pg.QueryResult> {
  const run = (text: string): Promise<unknown> =>
    client.query({ ...query, text, values: undefined });
  await run(`BEGIN; SET LOCAL ${setting}; SET LOCAL ${IDLE_LIMIT}`);
  const result = await client.query(query);
  await run('COMMIT');
  return result;
}
