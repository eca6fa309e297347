// A stall says that a job's worker went silent, not that the job had begun: it may have been fetched
// a moment before. Where that matters, a run is counted before it begins, in BullMQ's `progress`.
import type { Job } from 'bullmq';
import { numberField } from '../classify/field.js';

/** Counted runs with no outcome. Recording one raises `attemptsMade`, which voids the count with it. */
export function begunRuns({ progress, attemptsMade }: Job): number {
  const isCurrent = numberField(progress, 'attemptsMade') === attemptsMade;
  return isCurrent ? (numberField(progress, 'begun') ?? 0) : 0;
}

export function countRun(job: Job): Promise<void> {
  return job.updateProgress({ begun: begunRuns(job) + 1, attemptsMade: job.attemptsMade });
}
