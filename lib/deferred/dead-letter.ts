import type { Job } from 'bullmq';
import type { DeadLetterReason } from '../metrics/events.js';
import { argumentsOf, hasKnownFormat, storedProgress, type StoredError } from './stored-job.js';

/** A job that will not run again unless it is sent back. */
export interface DeadLetter {
  /** Also the job's `idempotencyKey`. */
  id: string;
  /** `Class.method`, or the option `name`. */
  name: string;
  /** Undefined if they are damaged, or in a format that this version does not know. */
  args: unknown[] | undefined;
  attempts: number;
  reason: DeadLetterReason;
  /** The last error. */
  error: StoredError;
  calledAt: Date;
  failedAt: Date;
}

export function toDeadLetter(job: Job): DeadLetter {
  const known = hasKnownFormat(job);
  const progress = known ? storedProgress(job) : undefined;
  return {
    id: job.id!,
    name: job.name,
    args: known ? argumentsIfIntact(job) : undefined,
    attempts: progress?.attempts ?? job.attemptsMade,
    reason: progress?.reason ?? 'unreadable',
    error: progress?.error ?? { name: 'Error', message: job.failedReason ?? '' },
    calledAt: new Date(job.timestamp),
    failedAt: new Date(job.finishedOn!),
  };
}

function argumentsIfIntact(job: Job): unknown[] | undefined {
  try {
    return argumentsOf(job);
  } catch {
    return undefined;
  }
}
