import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, WorkerOptions } from 'bullmq';
import { within } from '../time/within.js';
import type { Backend } from './backends/backend.js';
import { connectionsOf } from './backends/bullmq5.js';
import type { QueueSettings } from './deferred-retry.options.js';
import { Turns, type JobRunner } from './turns.js';
import { Unfinished, workerJobClass, type MoveListener } from './worker-job.js';

/** The pause before the backend is asked again after a fault. */
const ASK_AGAIN_MS = 500;
/** How long closing waits for the backend to record the last outcomes. */
const RECORD_WITHIN_MS = 2000;

export interface Consumer {
  /** Takes no more jobs, lets the running ones finish within the limit, then disconnects. */
  stop(): Promise<void>;
}

export function startConsumer(
  backend: Backend,
  settings: QueueSettings,
  host: JobRunner & MoveListener,
): Consumer {
  const link = backend.forWorker();
  const turns = new Turns(host, settings.lease);
  const WorkerJob = workerJobClass(backend.bullmq, host);

  async function run(job: Job): Promise<void> {
    const move = await turns.take(job);
    if (move.to !== 'done') throw new Unfinished(move);
  }

  class QueueWorker extends backend.bullmq.Worker {
    protected override get Job(): typeof Job {
      return WorkerJob;
    }

    protected override async moveToActive(...args: [token: string]): Promise<Job> {
      // Early BullMQ 5 would fetch a job while stopping, and then drop it until its lease ends.
      if (this.isPaused() || this.closing) return undefined as never;
      try {
        return await super.moveToActive(...args);
      } catch (error) {
        // BullMQ would ask a backend that refuses (read-only, full) again with no pause.
        if (!this.closing) await sleep(ASK_AGAIN_MS);
        throw error;
      }
    }

    /** In seconds. With a job far off, BullMQ would trust PostgreSQL's notifications for an hour. */
    protected override getBlockTimeout(blockUntil: number): number {
      return Math.min(super.getBlockTimeout(blockUntil), this.opts.drainDelay!);
    }

    async stop(): Promise<void> {
      await this.pause(true);
      await turns.end(settings.shutdownTimeout);
      // A graceful close waits for good on a backend that is down.
      await within(RECORD_WITHIN_MS, this.close(), () => {
        for (const connection of connectionsOf(this)) connection.close(true).catch(host.onFault);
      });
      link.destroy();
    }
  }

  const options = {
    ...link.options,
    concurrency: settings.concurrency,
    lockDuration: settings.lease,
    // `Turns` renews leases, since most of BullMQ 5 does not say which one it failed to renew.
    skipLockRenewal: true,
    stalledInterval: Math.ceil(settings.lease / 4),
    // `Turns` gives up on a job. BullMQ would give up on those that ran beside it too.
    maxStalledCount: 2 ** 31 - 1,
    drainDelay: settings.pollInterval / 1000,
    runRetryDelay: ASK_AGAIN_MS,
  };
  const worker = new QueueWorker(
    settings.queue,
    run,
    options as WorkerOptions,
    link.factory as never,
  );
  worker.on('error', host.onFault);
  return worker;
}
