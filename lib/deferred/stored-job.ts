// The stored format. A job's id is its idempotency key, its name is the method's, and `data` never
// changes. Progress is kept in `failedReason`, which BullMQ writes in the same step that moves a job.
import type { Job } from 'bullmq';
import { classify } from '../classify/classify.js';
import { field, isObject, numberField } from '../classify/field.js';
import { summarize, type ErrorSummary } from '../classify/summary.js';
import type { FailoverProgress } from '../engine/failover.js';
import type { DeadLetterReason } from '../metrics/events.js';
import { deserialize, serialize } from '../serialization/serialization.js';

const LONGEST_TEXT = 4000;

export interface JobData {
  /** 2 if it has `context`, so that a worker which knows nothing of that leaves it alone. Else 1. */
  v: number;
  /** The argument list, in the format of `serialization.ts`, as is `context`. */
  args: string;
  context?: string;
  /** The W3C `traceparent` of the call that stored it. */
  trace?: string;
}

export interface StoredError extends ErrorSummary {
  message: string;
  stack?: string;
}

export interface Progress {
  attempts: number;
  /** When `totalTimeout` began, in milliseconds since 1970. */
  since: number;
  /** The wait after the last attempt. */
  waitMs?: number;
  /** The waits that `RetryTestingModule` has skipped, which still count against `totalTimeout`. */
  skippedMs?: number;
  /** With a list of dependencies: that of the last attempt, and whether a keyed write keeps it there. */
  failover?: FailoverProgress;
  /** Set once the job is a dead letter. */
  reason?: DeadLetterReason;
  error?: StoredError;
}

export function toJobData(name: string, args: unknown[]): JobData {
  return { v: 1, args: serialize(args, `${name}: arguments`) };
}

export function withContext(data: JobData, name: string, context: unknown): JobData {
  if (context === undefined) return data;
  return { ...data, v: 2, context: serialize(context, `${name}: context.save()`) };
}

export function hasContext(job: Job): boolean {
  return field(job.data, 'v') === 2 && typeof field(job.data, 'context') === 'string';
}

/** Throws if it is damaged. */
export function contextOf(job: Job<JobData>): unknown {
  return deserialize(job.data.context!);
}

export function hasKnownFormat(job: Job): boolean {
  return field(job.data, 'v') === 1 || hasContext(job);
}

/** Throws if they are damaged. */
export function argumentsOf(job: Job<JobData>): unknown[] {
  const args = deserialize(job.data.args);
  if (!Array.isArray(args)) throw new SyntaxError('The stored arguments are not a list');
  return args;
}

/** Undefined if there is none, or if something else has failed the job with a text of its own. */
export function storedProgress({ failedReason }: Job): Progress | undefined {
  if (!failedReason) return undefined;
  try {
    const progress = JSON.parse(failedReason) as Progress;
    return Number.isInteger(progress.attempts) ? progress : undefined;
  } catch {
    return undefined;
  }
}

/** A dead letter that was sent back, by whatever tool, starts afresh. */
export function currentProgress(job: Job): Progress {
  const progress = storedProgress(job);
  if (progress && !progress.reason) return progress;
  return { attempts: 0, since: job.attemptsMade > 0 ? Date.now() : job.timestamp };
}

/**
 * A stall does not say that the job had begun: it may have been fetched a moment before. Where that
 * matters, a run is first counted in BullMQ's `progress`. Recording an outcome raises `attemptsMade`,
 * which voids the count.
 */
export function begunRuns({ progress, attemptsMade }: Job): number {
  const isCurrent = numberField(progress, 'attemptsMade') === attemptsMade;
  return isCurrent ? (numberField(progress, 'begun') ?? 0) : 0;
}

export function countRun(job: Job): Promise<void> {
  return job.updateProgress({ begun: begunRuns(job) + 1, attemptsMade: job.attemptsMade });
}

export function toStoredError(error: unknown): StoredError {
  const text = (value: unknown): string | undefined =>
    typeof value === 'string' ? value.slice(0, LONGEST_TEXT) : undefined;
  return {
    ...summarize(error, classify(error)),
    message: text(isObject(error) ? field(error, 'message') : String(error)) ?? '',
    stack: text(field(error, 'stack')),
  };
}
