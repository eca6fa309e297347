import { AsyncResource } from 'node:async_hooks';
import { hasStream } from '../arguments/streams.js';
import { cancellation, type Abort } from '../errors/errors.js';
import { NOT_SET, type Alarm } from '../time/alarms.js';
import { startAttempt } from './start-attempt.js';
import type { Attempt } from './attempt.js';
import type { Call } from './call.js';
import { budgetOf, chooseDependency } from './choose-dependency.js';
import { obstacleToRetry } from './decision.js';
import { Failure } from './failure.js';
import { discard } from './responses.js';
import { keepFailure, runAttempt, type OnFailure } from './run-attempt.js';

/** As `runAttempt`, but starts further attempts beside a slow one. The first success wins. */
export async function hedge(call: Call, first: Attempt, onFailure: OnFailure): Promise<unknown> {
  const outcome = await new Promise((resolve) => new Hedges(call, resolve).run(first));
  return outcome instanceof Failure ? onFailure(call, outcome) : outcome;
}

class Hedges implements Alarm {
  dueAt = 0;
  heapIndex = NOT_SET;
  private readonly running = new Set<Attempt>();
  /** The timer rings in nobody's async context, and a hedge must run in its caller's. */
  private readonly context = new AsyncResource('RetryableHedges');

  constructor(
    private readonly call: Call,
    private readonly resolve: (outcome: unknown) => void,
  ) {}

  get flagged(): boolean {
    return [...this.running].some(({ flagged }) => flagged);
  }

  run(attempt: Attempt): void {
    const { call } = this;
    const { hedge, maxAttempts } = call.plan.policy;
    call.activity = this;
    this.running.add(attempt);
    if (hedge && call.attempts < maxAttempts) {
      call.plan.runtime.alarms.set(this, attempt.startedAt + hedge.after);
    }
    void runAttempt(call, attempt, keepFailure).then((outcome) => {
      this.running.delete(attempt);
      if (outcome instanceof Failure) this.failed(outcome, attempt);
      else this.resolve(outcome);
    });
  }

  ring(): void {
    this.context.runInAsyncScope(() => {
      const attempt = this.call.activity === this && this.admit();
      if (attempt) this.run(attempt);
    });
  }

  abort(aborted: Abort): void {
    this.call.plan.runtime.alarms.clear(this);
    const running = [...this.running].filter(({ ended }) => !ended);
    // One deadline is one failure of the dependency, however many attempts it ends.
    for (const attempt of running.slice(0, -1)) attempt.report('ignored');
    for (const attempt of running) attempt.abort(aborted);
  }

  private failed(failure: Failure, { keyIsElsewhere }: Attempt): void {
    if (this.call.finished) return;
    if (this.running.size === 0 || !(failure.rule || keyIsElsewhere)) {
      this.abort(cancellation());
      return this.resolve(failure);
    }
    // Another may yet succeed. A server that asks for a pause gets no more of them.
    if (failure.classification.retryAfterMs !== undefined)
      this.call.plan.runtime.alarms.clear(this);
    // A flag on one attempt forbids a repeat of the call, whichever attempt is the last to fail.
    if (failure.flagged || failure.vetoed) {
      for (const attempt of this.running) attempt.flagged = true;
    }
    if (failure.returned && failure !== this.call.failure) discard(failure.value);
  }

  /** Pays for and admits a hedge, unless either would mean waiting, which defeats its purpose. */
  private admit(): Attempt | undefined {
    const { call } = this;
    if (this.flagged || call.aborted || obstacleToRetry(call) || hasStream(call.args)) return;
    if (!chooseDependency(call)) return;
    const budget = budgetOf(call, call.dependency!);
    if (budget?.tryPay() === false) return;
    const admission = call.dependency!.admit(call);
    if (!(admission && 'reason' in admission)) {
      const { runtime, name: method } = call.plan;
      if (!admission?.queued)
        runtime.events.emit({ type: 'hedge', method, attempt: call.attempts + 1 });
      // A listener may have ended the call.
      if (!admission?.queued && !call.aborted) {
        call.paidBy = budget;
        return startAttempt(call, admission);
      }
      admission?.undo();
    }
    budget?.refund();
    return undefined;
  }
}
