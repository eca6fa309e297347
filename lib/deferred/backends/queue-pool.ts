import type pg from 'pg';
import type { PostgresOptions } from '../deferred-retry.options.js';
import { type Bullmq, CONNECT_WITHIN_MS, type ReportFault } from './backend.js';
import { isPooled, queryWithSetting } from './pooler.js';

/** After this long, a connection that has not answered is replaced. */
const QUERY_TIMEOUT_MS = 30_000;
/** SQLSTATE classes that end the session, perhaps after a commit. */
const SESSION_ENDED = /^(08|57P)/;

/**
 * The pool that BullMQ queries. It creates the schema on first contact, and turns every lost
 * connection into the one error after which BullMQ waits and repeats a command.
 */
export class QueuePool {
  private readonly pool: pg.Pool;
  private readonly schema: string;
  private readonly searchPath: string;
  private readonly clients = new Set<pg.PoolClient>();
  private readonly unsent = new WeakSet<object>();
  private preparing: Promise<void> | undefined;
  private isPrepared = false;
  /** Connections taken out for commands that are about to query, and how many such commands run. */
  private readonly reserved: pg.PoolClient[] = [];
  private reservations = 0;
  /** Known after first contact. A pooler may lend our sessions to others, so nothing is left in them. */
  behindPooler = false;

  constructor(
    private readonly bullmq: Bullmq,
    private readonly driver: typeof pg,
    { schema = bullmq.DEFAULT_SCHEMA, ...config }: PostgresOptions,
    private readonly report: ReportFault,
  ) {
    this.schema = schema;
    this.searchPath = `search_path TO ${bullmq.quoteSchemaName(schema)}, public`;
    this.pool = new driver.Pool({
      connectionTimeoutMillis: CONNECT_WITHIN_MS,
      keepAlive: true,
      ...config,
    });
    this.pool.on('remove', (client) => this.clients.delete(client));
  }

  on(event: 'error' | 'connect', listener: (value: never) => void): this {
    this.pool.on(event, listener as () => void);
    return this;
  }

  removeAllListeners(event?: string): this {
    this.pool.removeAllListeners(event);
    return this;
  }

  /** Undefined once the schema is known to be current. A failure is not kept. */
  prepared(): Promise<void> | undefined {
    if (this.isPrepared) return undefined;
    return (this.preparing ??= this.migrate().finally(() => (this.preparing = undefined)));
  }

  async connect(): Promise<pg.PoolClient> {
    try {
      await this.prepared();
      return await this.checkOut();
    } catch (cause) {
      const error = this.lostConnection(cause);
      this.unsent.add(error);
      throw error;
    }
  }

  /** Keeps a connection for the first query of `send`, which so never begins by waiting for one. */
  async whenConnected<T>(send: () => Promise<T>): Promise<T> {
    if (!this.isPrepared) await this.prepared();
    this.reserved.push(await this.checkOut());
    this.reservations++;
    try {
      return await send();
    } finally {
      // It may have made no query.
      if (this.reserved.length > --this.reservations) this.reserved.pop()!.release();
    }
  }

  async query(text: string, values?: readonly unknown[]): Promise<pg.QueryResult> {
    const client = this.reserved.pop() ?? (await this.connect());
    let broken = false;
    try {
      const query = { text, values: values as unknown[], query_timeout: QUERY_TIMEOUT_MS };
      return await (this.behindPooler
        ? queryWithSetting(client, this.searchPath, query)
        : client.query(query));
    } catch (error) {
      const refused = this.wasRolledBack(error);
      broken = !refused || this.behindPooler;
      throw refused ? error : this.lostConnection(error);
    } finally {
      client.release(broken);
    }
  }

  provesNothingWritten(error: unknown): boolean {
    return this.unsent.has(error as object) || this.wasRolledBack(error);
  }

  async end(): Promise<void> {
    if (!this.pool.ending) await this.pool.end();
  }

  destroy(): void {
    void this.end();
    for (const client of this.clients) client.connection.stream.destroy();
  }

  private async checkOut(): Promise<pg.PoolClient> {
    const client = await this.pool.connect();
    if (this.clients.has(client)) return client;
    this.clients.add(client);
    // The query in flight gets the error too; a client without a listener would crash the process.
    client.on('error', () => {});
    await releasingOnFailure(client, async () => {
      if (await isPooled(client)) this.behindPooler = true;
      // A start-up parameter would be replaced by the `options` of a URL.
      else await client.query(`SET ${this.searchPath}`);
    });
    return client;
  }

  /** Reads first, so that a role without the right to migrate can use a schema that is current. */
  private async migrate(): Promise<void> {
    const { bullmq, schema } = this;
    const client = await this.checkOut();
    await releasingOnFailure(client, async () => {
      const version = await bullmq.assertSchemaCompatibility(client, schema).catch((error) => {
        if (error instanceof bullmq.SchemaMigrationRequiredError) return 0;
        throw error;
      });
      if (version < bullmq.LATEST_SCHEMA_VERSION) await bullmq.runMigrations(client, schema);
    });
    client.release();
    this.isPrepared = true;
  }

  private wasRolledBack(error: unknown): boolean {
    return error instanceof this.driver.DatabaseError && !SESSION_ENDED.test(error.code ?? '');
  }

  private lostConnection(cause: unknown): Error {
    if (!this.pool.ending) this.report(cause as Error);
    return new this.bullmq.ConnectionClosedError((cause as Error).message, cause as Error);
  }
}

async function releasingOnFailure(
  client: pg.PoolClient,
  use: () => Promise<unknown>,
): Promise<void> {
  try {
    await use();
  } catch (error) {
    client.release(true);
    throw error;
  }
}
