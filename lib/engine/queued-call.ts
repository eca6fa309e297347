import type { StopReason } from '../metrics/stop-reason.js';
import { now } from '../time/clock.js';
import type { AttemptOwner } from './attempt.js';
import type { Method } from './call.js';
import type { Failure } from './failure.js';
import type { Plan } from './plan.js';
import { PromiseCall } from './promise-call.js';
import { storage } from './scope.js';

/** What a queue remembers of a call between its attempts. */
export interface QueuedProgress {
  attempts: number;
  idempotencyKey: string;
  /** Since the call was made. */
  elapsedMs: number;
}

export type QueuedOutcome =
  | { type: 'done' }
  | { type: 'retry'; waitMs: number; attempts: number; error: unknown }
  | { type: 'stop'; reason: StopReason; attempts: number; error: unknown };

/** Runs one attempt of a call whose waits are held in a queue, and says what is to happen next. */
export function runQueuedAttempt(
  plan: Plan,
  self: unknown,
  method: Method,
  args: unknown[],
  progress: QueuedProgress,
): Promise<QueuedOutcome> {
  return storage.run(undefined, () =>
    new QueuedCall(plan, self, method, args, true).resume(progress),
  );
}

class QueuedCall extends PromiseCall {
  private result: QueuedOutcome = { type: 'done' };

  override get durable(): boolean {
    return true;
  }

  override get keyKeptBy(): AttemptOwner['keyKeptBy'] {
    return 'all';
  }

  async resume({ attempts, idempotencyKey, elapsedMs }: QueuedProgress): Promise<QueuedOutcome> {
    this.attempts = attempts;
    this.idempotencyKey = idempotencyKey;
    this.startedAt = now() - elapsedMs;
    // `stop` has recorded whatever this rejects with.
    await this.execute().catch(() => {});
    return this.result;
  }

  protected override backOff(waitMs: number): void {
    this.result = { type: 'retry', waitMs, attempts: this.attempts, error: this.failure!.value };
    this.finish();
    this.deliver(true, undefined);
  }

  protected override stop(reason: StopReason, failure: Failure): void {
    this.result = { type: 'stop', reason, attempts: this.attempts, error: failure.value };
    super.stop(reason, failure);
  }
}
