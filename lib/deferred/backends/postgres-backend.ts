import { EventEmitter } from 'node:events';
import type { BackendFactory, IQueueBackend, PostgresConnection } from 'bullmq';
import type { Backend, Bullmq, ProducerLink, ReportFault } from './backend.js';
import { loadPeer } from '../../settings/load-peer.js';
import type { PostgresOptions } from '../deferred-retry.options.js';
import { DATABASE_ID } from '../../transaction/sql.js';
import { jobQueries } from './job-query.js';
import { QueuePool } from './queue-pool.js';

/** Behind a pooler no job is announced, so an idle worker looks at least this often. */
const POOLED_POLL_SECONDS = 0.5;

export async function loadPostgresBackend(
  bullmq: Bullmq,
  config: PostgresOptions,
  report: ReportFault,
): Promise<Backend> {
  const { default: pg } = await loadPeer('DeferredRetryModule', 'pg', () => import('pg'), {
    // The first that exports `DatabaseError`, which tells a refusal from a lost connection.
    least: '8.6.0',
    manifest: () => import('pg/package.json', { with: { type: 'json' } }),
  });

  class Connection extends bullmq.PostgresConnection {
    declare readonly pool: QueuePool;

    /** BullMQ would keep the failure of a first connection for good. The pool prepares itself instead. */
    override async waitUntilReady(): Promise<void> {}

    /** Its `LISTEN` and its name would stay in a pooler's session, so there it is a deaf stand-in. */
    override async getListenClient(): ReturnType<PostgresConnection['getListenClient']> {
      await this.pool.prepared();
      if (!this.pool.behindPooler) return super.getListenClient();
      return Object.assign(new EventEmitter(), { query: async () => ({ rows: [] }) });
    }
  }

  class QueueBackend extends bullmq.PostgresQueueBackend {
    override waitForJob(seconds: number): ReturnType<IQueueBackend['waitForJob']> {
      const { behindPooler } = (this.connection as Connection).pool;
      return super.waitForJob(behindPooler ? Math.min(seconds, POOLED_POLL_SECONDS) : seconds);
    }
  }

  const factory: BackendFactory<IQueueBackend, never> = (queue, options, role) =>
    new QueueBackend(
      new Connection(options.connection as never),
      queue,
      options,
      true,
      role?.withBlockingConnection ? queue : undefined,
    );

  // A pool each, so that a burst of calls cannot keep the worker from renewing its leases.
  function link(): ProducerLink {
    const pool = new QueuePool(bullmq, pg, config, report);
    return {
      options: { connection: pool },
      factory,
      identify: async () => (await pool.query(`SELECT ${DATABASE_ID} AS id`)).rows[0].id as string,
      whenConnected: (send) => pool.whenConnected(send),
      provesNothingWritten: (error) => pool.provesNothingWritten(error),
      destroy: () => pool.destroy(),
    };
  }

  const queryFor = jobQueries(bullmq, factory, config.schema ?? bullmq.DEFAULT_SCHEMA);
  return { bullmq, forProducer: link, forWorker: link, queryFor };
}
