import type { BackendFactory, IQueueBackend } from 'bullmq';
import type { Backend, Bullmq, ProducerLink, ReportFault } from './backend.js';
import { loadPeer } from '../../settings/load-peer.js';
import type { PostgresOptions } from '../deferred-retry.options.js';
import { QueuePool } from './queue-pool.js';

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

  /** BullMQ would keep the failure of a first connection for good. The pool prepares itself instead. */
  class Connection extends bullmq.PostgresConnection {
    override async waitUntilReady(): Promise<void> {}
  }

  // A pool each, so that a burst of calls cannot keep the worker from renewing its leases.
  function link(): ProducerLink {
    const pool = new QueuePool(bullmq, pg, config, report);
    const factory: BackendFactory<IQueueBackend, never> = (queue, options, role) =>
      new bullmq.PostgresQueueBackend(
        new Connection(pool),
        queue,
        options,
        true,
        role?.withBlockingConnection ? queue : undefined,
      );
    return {
      options: { connection: pool },
      factory,
      connected: () => pool.prepared(),
      provesNothingWritten: (error) => pool.provesNothingWritten(error),
      destroy: () => pool.destroy(),
    };
  }

  return { bullmq, forProducer: link, forWorker: link };
}
