import { errorsWithin } from '../classify/causes.js';
import { storage } from '../context/scope.js';
import { Call, type Method } from '../engine/call.js';
import type { Failure } from '../engine/failure.js';
import type { Plan } from '../engine/plan.js';
import { run } from '../engine/retry.js';
import { CallCancelledError } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { followPromise } from '../returns/promise.js';

/** What the queue remembers of a call between its attempts. */
interface Resumption {
  attempts: number;
  idempotencyKey: string;
  /** Since the call was made. */
  elapsedMs: number;
  /** The wait that has just ended. */
  waitMs: number | undefined;
}

export type TurnResult =
  | { type: 'done' }
  | { type: 'retry'; waitMs: number; attempts: number; error: unknown }
  | { type: 'stop'; reason: StopReason; attempts: number; error: unknown };

/** Takes a job through one turn of the retry loop, and leaves the loop where it would wait. */
export function runTurn(
  { plan, instance, method }: { plan: Plan; instance: object; method: Method },
  args: unknown[],
  { attempts, idempotencyKey, elapsedMs, waitMs }: Resumption,
): { result: Promise<TurnResult>; takeAway(this: void): void } {
  const call = new Call(plan, instance, method, args, followPromise, true);
  Object.assign(call, { attempts, idempotencyKey, lastWaitMs: waitMs });
  let result: TurnResult = { type: 'done' };

  const requeue = (waitMs: number, error: unknown): never => {
    // The next attempt will be another process's. What is left of this one must know that it exists.
    result = { type: 'retry', waitMs, attempts: call.attempts++, error };
    call.finish();
    throw error;
  };
  call.scheduler = {
    wait: (waitMs) => requeue(waitMs, call.failure!.value),
    beforeStop(why, failure) {
      const interrupted = why === 'cancelled' || isOwedToShutdown(plan, failure);
      // That this process is going away says nothing of the job, which another can take up.
      if (interrupted && call.unsafeWrites === 0) requeue(0, failure.value);
      const reason = interrupted ? 'unsafeWrite' : why;
      result = { type: 'stop', reason, attempts: call.attempts, error: failure.value };
      return reason;
    },
  };
  const recorded = (): TurnResult => result;
  return {
    result: storage.run(undefined, run, call, elapsedMs).then(recorded, recorded),
    takeAway: () => call.abort({ cause: 'cancelled', reason: new CallCancelledError() }),
  };
}

function isOwedToShutdown({ runtime }: Plan, { value }: Failure): boolean {
  return runtime.closed && errorsWithin(value).some((error) => error instanceof CallCancelledError);
}
