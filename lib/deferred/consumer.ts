import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, WorkerOptions } from 'bullmq';
import { within } from '../time/within.js';
import type { Backend } from './backends/backend.js';
import type { QueueSettings } from './deferred-retry.options.js';
import { noAttempt, type Move, type Turn } from './run-job.js';
import { currentProgress, toStoredError, type Progress } from './stored-job.js';

const MOST_STALLS = 10;
/** The pause before the backend is asked again after a fault. */
const ASK_AGAIN_MS = 500;
/** How long closing waits for the backend to record the last outcomes. */
const RECORD_WITHIN_MS = 2000;
/** Redis keeps a due time in 41 bits of a score. */
const LONGEST_WAIT_MS = 365 * 24 * 3_600_000;

export interface JobHost {
  run(job: Job): Turn;
  onDeadLetter(job: Job, progress: Progress): void;
  onFault(this: void, error: Error): void;
}

export interface Consumer {
  /** Takes no more jobs, lets the running ones finish within the limit, then disconnects. */
  stop(): Promise<void>;
}

export function startConsumer(backend: Backend, settings: QueueSettings, host: JobHost): Consumer {
  const link = backend.forWorker();
  const running = new Map<Job, Turn>();

  function run(job: Job): Promise<Move> {
    // A fetch may have been under way when the worker stopped.
    const turn = worker.isPaused() ? noAttempt({ to: 'wait', ms: 0 }) : host.run(job);
    running.set(job, turn);
    return turn.move;
  }

  function takeAway(which: (job: Job) => boolean): void {
    for (const [job, turn] of running) if (which(job)) turn.takeAway?.();
  }

  // Moves are made in these two hooks, which BullMQ repeats until a lost connection is back.
  class MovingWorker extends backend.bullmq.Worker<unknown, Move | undefined> {
    protected override handleCompleted(
      move: Move,
      job: Job,
      token: string,
      fetchNext?: () => boolean,
    ): Promise<Job> {
      running.delete(job);
      if (move.to === 'done') return super.handleCompleted(undefined, job, token, fetchNext);
      const moved =
        move.to === 'wait'
          ? this.postpone(job, token, move.ms, move.progress)
          : this.bury(job, token, move.progress);
      // BullMQ takes the result for the next job, and its types leave out that there may be none.
      return moved as Promise<never>;
    }

    /** BullMQ would also fail a job whose move went wrong. Left alone, it stalls and runs again. */
    protected override async handleFailed(error: Error, job: Job, token: string): Promise<Job> {
      running.delete(job);
      if (job.deferredFailure) {
        const stalled = toStoredError(new Error(`Its worker went silent ${MOST_STALLS} times`));
        await this.bury(job, token, { ...currentProgress(job), reason: 'stalled', error: stalled });
      } else {
        host.onFault(error);
      }
      return undefined as never;
    }

    /** BullMQ would ask a backend that refuses (read-only, full) again with no pause. */
    protected override async moveToActive(token: string, name?: string): Promise<Job> {
      try {
        return await super.moveToActive(token, name);
      } catch (error) {
        if (!this.closing) await sleep(ASK_AGAIN_MS);
        throw error;
      }
    }

    /** In seconds. With a job far off, BullMQ would trust PostgreSQL's notifications for an hour. */
    protected override getBlockTimeout(blockUntil: number): number {
      return Math.min(super.getBlockTimeout(blockUntil), this.opts.drainDelay!);
    }

    private async postpone(
      job: Job,
      token: string,
      ms: number,
      progress?: Progress,
    ): Promise<void> {
      const delay = Math.min(Math.ceil(ms), LONGEST_WAIT_MS);
      await this.backend.moveToDelayed(job.id!, Date.now(), delay, token, {
        skipAttempt: !progress,
        fieldsToUpdate: progress && { failedReason: JSON.stringify(progress) },
      });
    }

    private async bury(job: Job, token: string, progress: Progress): Promise<void> {
      const failure = { name: 'UnrecoverableError', message: JSON.stringify(progress) };
      await job.moveToFailed(failure, token);
      host.onDeadLetter(job, progress);
    }

    async stop(): Promise<void> {
      await this.pause(true);
      const finished = Promise.allSettled(Array.from(running.values(), ({ move }) => move));
      await within(settings.shutdownTimeout, finished, () => takeAway(() => true));
      await within(RECORD_WITHIN_MS, this.close(), () => {
        // A graceful close waits for good on a backend that is down.
        void this.lockManager.close();
        this.backend.close(true).catch(host.onFault);
      });
      link.destroy();
    }
  }

  const options = {
    ...link.options,
    concurrency: settings.concurrency,
    lockDuration: settings.lease,
    stalledInterval: Math.ceil(settings.lease / 4),
    maxStalledCount: MOST_STALLS - 1,
    drainDelay: settings.pollInterval / 1000,
    runRetryDelay: ASK_AGAIN_MS,
  };
  const worker = new MovingWorker(
    settings.queue,
    run,
    options as WorkerOptions,
    link.factory as never,
  );
  worker.on('error', host.onFault);
  // Another worker may have these jobs by now.
  worker.on('lockRenewalFailed', (ids) => takeAway((job) => ids.includes(job.id!)));
  return worker;
}
