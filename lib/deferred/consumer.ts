import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, WorkerOptions } from 'bullmq';
import { within } from '../time/within.js';
import { ActiveJobs } from './active-jobs.js';
import type { Backend } from './backends/backend.js';
import { connectionsOf, isBullmq5, keepListeningWhenClosed } from './backends/bullmq5.js';
import type { QueueSettings } from './deferred-retry.options.js';
import { waitByAge, type Handler, type Move } from './run-job.js';
import { Unfinished, workerJobClass, type MoveListener } from './worker-job.js';

/** The pause before the backend is asked again after a fault. */
const ASK_AGAIN_MS = 500;
/** How long closing waits for the backend to record the last outcomes. */
const RECORD_WITHIN_MS = 2000;

interface Host extends MoveListener {
  /** Undefined for a job that only another build of the app can run. */
  handlerOf(job: Job): Handler | undefined;
}

export interface Consumer {
  /** Takes no more jobs, lets the running ones finish within the limit, then disconnects. */
  stop(): Promise<void>;
}

export function startConsumer(backend: Backend, settings: QueueSettings, host: Host): Consumer {
  const link = backend.forWorker();
  const activeJobs = new ActiveJobs(settings.lease, host.onFault);
  const WorkerJob = workerJobClass(backend.bullmq, host);

  async function run(job: Job): Promise<void> {
    const handler = host.handlerOf(job);
    const move: Move = handler
      ? await activeJobs.run(job, handler)
      : { to: 'wait', ms: waitByAge(job.timestamp, 1000) };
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
      await activeJobs.end(settings.shutdownTimeout);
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
    // `ActiveJobs` renews leases, since most of BullMQ 5 does not say which one it failed to renew.
    skipLockRenewal: true,
    stalledInterval: Math.ceil(settings.lease / 4),
    // `ActiveJobs` gives up on a job. BullMQ would give up on those that ran beside it too.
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
  if (isBullmq5(backend.bullmq)) keepListeningWhenClosed(worker);
  return worker;
}
