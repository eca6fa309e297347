import type { Job } from 'bullmq';
import type { Method } from '../engine/call.js';
import type { Plan } from '../engine/plan.js';
import type { QueueLog } from './queue-log.js';
import { runTurn, type TurnResult } from './run-turn.js';
import {
  argumentsOf,
  currentProgress,
  FORMAT_VERSION,
  hasKnownFormat,
  toStoredError,
  type Progress,
} from './stored-job.js';

/** What a job's name stands for in this app. */
export interface Handler {
  readonly name: string;
  readonly plan: Plan;
  readonly instance: object;
  readonly method: Method;
}

/** Where a job goes after its turn. A job that waits with no `progress` is left as it was. */
export type Move =
  | { to: 'done' }
  | { to: 'wait'; ms: number; progress?: Progress }
  | { to: 'deadLetters'; progress: Progress };

/** One run of a job's method, or the move that is made instead. */
export interface Attempt {
  readonly move: Promise<Move>;
  /** Ends the attempt, if there is one. */
  takeAway?(): void;
}

/** The move for a job that only another build of the app can run. */
export function moveIfUnknown(
  job: Job,
  handler: Handler | undefined,
  log: QueueLog,
): Move | undefined {
  if (!hasKnownFormat(job)) {
    return leaveAlone(job, log, `its format is not version ${FORMAT_VERSION}`);
  }
  if (handler) return undefined;
  return leaveAlone(job, log, `no @Deferred method here is named ${JSON.stringify(job.name)}`);
}

export function runJob(job: Job, handler: Handler): Attempt {
  const { attempts, since, waitMs } = currentProgress(job);
  let args: unknown[];
  try {
    args = argumentsOf(job);
  } catch (damage) {
    const error = toStoredError(damage);
    const progress: Progress = { attempts, since, reason: 'unreadable', error };
    return { move: Promise.resolve({ to: 'deadLetters', progress }) };
  }

  const { result, takeAway } = runTurn(handler, args, {
    attempts,
    waitMs,
    idempotencyKey: job.id!,
    elapsedMs: Math.max(0, Date.now() - since),
  });
  return {
    move: result.then((outcome) => moveAfter(outcome, attempts, since)),
    takeAway,
  };
}

function moveAfter(outcome: TurnResult, attemptsBefore: number, since: number): Move {
  if (outcome.type === 'done') return { to: 'done' };
  const progress = { attempts: outcome.attempts, since, error: toStoredError(outcome.error) };
  if (outcome.type === 'stop') {
    return { to: 'deadLetters', progress: { ...progress, reason: outcome.reason } };
  }
  const { attempts, waitMs } = outcome;
  const ms = attempts > attemptsBefore ? waitMs : Math.max(waitMs, waitByAge(since, 0));
  return { to: 'wait', ms, progress: { ...progress, waitMs } };
}

function leaveAlone(job: Job, log: QueueLog, why: string): Move {
  log.leftAlone(job.id!, why);
  return { to: 'wait', ms: waitByAge(job.timestamp, 1000) };
}

/**
 * For a turn with no attempt, which does not advance the backoff. A young job is soon offered again,
 * as in a rolling deploy; an old one costs a look a minute.
 */
function waitByAge(since: number, leastMs: number): number {
  return Math.min(Math.max((Date.now() - since) / 10, leastMs), 60_000) * (1 - Math.random() / 2);
}
