import { errorsWithin } from '../classify/causes.js';
import { CallCancelledError } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { now } from '../time/clock.js';
import type { AttemptOwner } from './attempt.js';
import type { Method } from './call.js';
import type { Failure } from './failure.js';
import type { Plan } from './plan.js';
import { PromiseCall } from './promise-call.js';
import { storage } from '../context/scope.js';

/** What a queue remembers of a call between its attempts. */
export interface QueuedProgress {
  attempts: number;
  idempotencyKey: string;
  /** Since the call was made. */
  elapsedMs: number;
  /** The wait that has just ended. */
  waitMs: number | undefined;
}

export type QueuedOutcome =
  | { type: 'done' }
  | { type: 'retry'; waitMs: number; attempts: number; error: unknown }
  | { type: 'stop'; reason: StopReason; attempts: number; error: unknown };

export interface QueuedAttempt {
  readonly outcome: Promise<QueuedOutcome>;
  /** Takes the call away from this process. */
  takeAway(): void;
}

/** Runs one attempt of a call whose waits are held in a queue, and says what is to happen next. */
export function runQueuedAttempt(
  plan: Plan,
  self: unknown,
  method: Method,
  args: unknown[],
  progress: QueuedProgress,
): QueuedAttempt {
  const call = new QueuedCall(plan, self, method, args, true);
  return {
    outcome: storage.run(undefined, () => call.resume(progress)),
    takeAway: () => call.abort({ cause: 'cancelled', reason: new CallCancelledError() }),
  };
}

class QueuedCall extends PromiseCall {
  /** The next attempt belongs to another call, so `attempts` will not show it. */
  private requeued = false;
  private result: QueuedOutcome = { type: 'done' };
  private waitedMs: number | undefined = undefined;

  override get durable(): boolean {
    return true;
  }

  override get keyKeptBy(): AttemptOwner['keyKeptBy'] {
    return 'all';
  }

  protected override get previousWait(): number | undefined {
    return this.waitedMs;
  }

  override hasMovedPast(attempt: number): boolean {
    return this.requeued || super.hasMovedPast(attempt);
  }

  resume(progress: QueuedProgress): Promise<QueuedOutcome> {
    this.attempts = progress.attempts;
    this.idempotencyKey = progress.idempotencyKey;
    this.startedAt = now() - progress.elapsedMs;
    this.waitedMs = progress.waitMs;
    // `stop` has recorded whatever the call rejects with.
    const result = (): QueuedOutcome => this.result;
    return this.execute().then(result, result);
  }

  protected override backOff(plannedMs: number): void {
    const { runtime, name } = this.plan;
    this.requeue(runtime.rehearsal?.wait(name, plannedMs) ?? plannedMs, this.failure!);
  }

  protected override stop(reason: StopReason, failure: Failure): void {
    if (this.isInterrupted(reason, failure)) {
      if (this.unsafeWrites === 0) return this.requeue(0, failure);
      reason = 'unsafeWrite';
    }
    this.result = { type: 'stop', reason, attempts: this.attempts, error: failure.value };
    super.stop(reason, failure);
  }

  /** That this process is going away says nothing of the call, which another can take up. */
  private isInterrupted(reason: StopReason, { value }: Failure): boolean {
    if (reason === 'cancelled') return true;
    return (
      this.plan.runtime.closed &&
      errorsWithin(value).some((error) => error instanceof CallCancelledError)
    );
  }

  private requeue(waitMs: number, failure: Failure): void {
    this.result = { type: 'retry', waitMs, attempts: this.attempts, error: failure.value };
    this.requeued = true;
    // The call's duration is recorded by the attempt that ends it.
    this.timingWeight = 0;
    this.finish();
    this.deliver(true, undefined);
  }
}
