import type { Job } from 'bullmq';
import { errorsWithin } from '../classify/causes.js';
import { storage } from '../context/scope.js';
import { hasWritten } from '../context/writes/write-log.js';
import { Call, type Method, type Scheduler } from '../engine/call.js';
import { Failover } from '../engine/failover.js';
import type { Plan } from '../engine/plan.js';
import { run } from '../engine/retry.js';
import { CallCancelledError } from '../errors/errors.js';
import { followPromise } from '../returns/promise.js';
import type { JobContext } from './deferred-retry.options.js';
import { contextRestorer } from './job-context.js';
import { argumentsOf, currentProgress, toStoredError, type Progress } from './stored-job.js';

/** What a job's name stands for in this app. */
export interface Handler {
  readonly name: string;
  readonly plan: Plan;
  readonly instance: object;
  readonly method: Method;
  readonly context?: JobContext;
}

/** A job that this worker has taken, until it has lost the lease or a shutdown has run out of time. */
export interface ActiveJob {
  readonly job: Job;
  readonly handler: Handler;
  call?: Call;
  takenAway?: boolean;
}

/** Where a job goes from this worker. A job that waits with no `progress` is left as it was. */
export type Move =
  | { to: 'done' }
  | { to: 'wait'; ms: number; progress?: Progress }
  | { to: 'deadLetters'; progress: Progress };

/** Takes a job once round the retry loop, and leaves the loop where it would wait. */
export async function runJob(active: ActiveJob): Promise<Move> {
  const { job, handler } = active;
  const { attempts, since, waitMs, skippedMs = 0, failover } = currentProgress(job);
  const { plan, instance, method } = handler;
  const call = new Call(plan, instance, method, [], followPromise, true);
  Object.assign(call, { attempts, idempotencyKey: job.id, lastWaitMs: waitMs });
  if (failover) call.failover = new Failover(call, failover);
  const progressAfter = (error: unknown): Progress => ({
    attempts: call.attempts,
    since,
    failover: call.failover?.progress,
    error: toStoredError(error),
  });
  let restore: Scheduler['restore'];
  try {
    call.args = argumentsOf(job);
    restore = contextRestorer(job, plan.runtime, handler.context);
    call.method = restore(method);
  } catch (damage) {
    return { to: 'deadLetters', progress: { ...progressAfter(damage), reason: 'unreadable' } };
  }

  let move: Move | undefined;
  const requeue = (waitMs: number, error: unknown, plannedMs = waitMs): never => {
    const ms = call.attempts > attempts ? waitMs : Math.max(waitMs, waitByAge(since, 0));
    const skipped = skippedMs + plannedMs - waitMs || undefined;
    const progress = { ...progressAfter(error), waitMs: plannedMs, skippedMs: skipped };
    move = { to: 'wait', ms, progress };
    // The next attempt will be another process's. What is left of this one must know that it exists.
    call.attempts++;
    call.finish();
    throw error;
  };
  call.scheduler = {
    restore,
    wait: (waitMs) => requeue(waitMs, call.failure!.value, call.lastWaitMs),
    beforeStop(why, { value }) {
      const interrupted = why === 'cancelled' || isOwedToShutdown(plan, value);
      // That this process is going away says nothing of the job, which another can take up.
      if (interrupted && !hasWritten(call)) requeue(0, value);
      const reason = interrupted ? 'unsafeWrite' : why;
      move = { to: 'deadLetters', progress: { ...progressAfter(value), reason } };
      return reason;
    },
  };
  active.call = call;

  const { leftovers } = call;
  // Before the method can change them: its next attempt will be given them afresh.
  leftovers.keys.read(call.args);
  try {
    await storage.run(undefined, run, call, Math.max(0, Date.now() - since) + skippedMs);
  } catch (error) {
    // An error that the loop has not judged must not pass for a success, which would delete the job.
    if (!move) throw error;
  }
  // A failed job has no caller who could read them.
  if (move) leftovers.releaseResponses();
  return move ?? { to: 'done' };
}

function isOwedToShutdown({ runtime }: Plan, error: unknown): boolean {
  return runtime.closed && errorsWithin(error).some((each) => each instanceof CallCancelledError);
}

/**
 * For a job that got no attempt, which does not advance the backoff. A young job is soon offered
 * again, as in a rolling deploy; an old one costs a look a minute.
 */
export function waitByAge(since: number, leastMs: number): number {
  return Math.min(Math.max((Date.now() - since) / 10, leastMs), 60_000) * (1 - Math.random() / 2);
}
