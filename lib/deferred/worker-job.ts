// BullMQ lets go of a job with `moveToCompleted` or `moveToFailed`, and repeats either until a lost
// connection is back. So every move is made there: the worker's own hooks differ between releases.
import type { Job, JobJson } from 'bullmq';
import type { Bullmq } from './backends/backend.js';
import { moverOf } from './backends/bullmq5.js';
import type { Move } from './run-job.js';
import type { Progress } from './stored-job.js';

/** Redis keeps a due time in 41 bits of a score. */
const LONGEST_WAIT_MS = 365 * 24 * 3_600_000;

export interface MoveListener {
  onDeadLetter(job: Job, progress: Progress): void;
  onFault(this: void, error: Error): void;
}

/** Thrown to BullMQ for a job that is not done. */
export class Unfinished extends Error {
  constructor(readonly move: Exclude<Move, { to: 'done' }>) {
    super('The job is not done');
  }
}

/** The class of the jobs that a worker takes. */
export function workerJobClass(bullmq: Bullmq, listener: MoveListener): typeof Job {
  class WorkerJob extends bullmq.Job {
    static override fromJSON(...args: Parameters<typeof Job.fromJSON>): never {
      const job = super.fromJSON(...args);
      const stored: Partial<JobJson> = args[1];
      // Redis has the count before BullMQ 5.49 too, which does not read it.
      job.stalledCounter ??= Number(stored.stalledCounter ?? 0);
      // Set by a replica that counts stalls as BullMQ does, and so blames a killer's neighbours.
      job.deferredFailure = '';
      return job as never;
    }

    override async moveToFailed(error: Error, token: string): Promise<void> {
      // BullMQ would also fail a job whose move went wrong. Left alone, it stalls and runs again.
      if (!(error instanceof Unfinished)) return listener.onFault(error);
      const { move } = error;
      if (move.to === 'wait') return this.postpone(token, move.ms, move.progress);
      const failure = { name: 'UnrecoverableError', message: JSON.stringify(move.progress) };
      await super.moveToFailed(failure, token);
      listener.onDeadLetter(this, move.progress);
    }

    private async postpone(token: string, ms: number, progress?: Progress): Promise<void> {
      const delay = Math.min(Math.ceil(ms), LONGEST_WAIT_MS);
      await moverOf(this, this.backend).moveToDelayed(this.id!, Date.now(), delay, token, {
        skipAttempt: !progress,
        fieldsToUpdate: progress && { failedReason: JSON.stringify(progress) },
      });
    }
  }
  return WorkerJob as typeof Job;
}
