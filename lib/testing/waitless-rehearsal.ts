import type { Pause } from '../engine/pause.js';
import type { Rehearsal, Runtime } from '../engine/runtime.js';
import type { Waiter } from '../engine/waiter.js';
import { now } from '../time/clock.js';
import type { PlannedFault } from './fault.js';

/** What a test has planned for one method, and what has happened to it. */
interface Script {
  readonly faults: PlannedFault[];
  readonly waits: number[];
}

/** Skips every wait for a retry, notes it, and throws the planned faults. */
export class WaitlessRehearsal implements Rehearsal {
  private readonly scripts = new Map<string, Script>();
  /** How often each call has failed or been refused. */
  private readonly tries = new WeakMap<object, number>();

  constructor(private readonly attemptLimit: number) {}

  scriptOf(method: string): Script {
    if (!this.scripts.has(method)) this.scripts.set(method, { faults: [], waits: [] });
    return this.scripts.get(method)!;
  }

  reset(): void {
    this.scripts.clear();
  }

  beforeAttempt(method: string, attempt: number): void {
    // Only a deferred job gets this far: each of its attempts is a call of its own.
    if (attempt > this.attemptLimit) throw this.tooManyTries(method);
    const { faults } = this.scriptOf(method);
    const [fault] = faults;
    if (!fault) return;
    if (--fault.times === 0) faults.shift();
    throw fault.makeError();
  }

  objection(method: string, call: object, lastError: unknown): Error | undefined {
    const tries = (this.tries.get(call) ?? 0) + 1;
    this.tries.set(call, tries);
    return tries >= this.attemptLimit ? this.tooManyTries(method, lastError) : undefined;
  }

  wait(method: string, waitMs: number): number {
    this.scriptOf(method).waits.push(waitMs);
    return 0;
  }

  /** Nest builds providers side by side, so one may have begun a wait before the kit was there. */
  takeOver(runtime: Runtime): this {
    runtime.rehearsal = this;
    for (const pause of runtime.alarms.list() as Pause[]) {
      const call = pause.waiter as Waiter | undefined;
      if (!call || pause.stopsWith || pause.dueAt === Infinity) continue;
      // A hedge's delay is no wait for a retry.
      if (call.plan.policy.hedge) continue;
      this.wait(call.plan.name, Math.round(pause.dueAt - now()));
      pause.ring();
    }
    return this;
  }

  /** A RangeError is permanent, so the calls around this one do not take up the spinning. */
  private tooManyTries(method: string, cause?: unknown): Error {
    return new RangeError(
      `${method} was still retrying after ${this.attemptLimit} tries, so RetryTestingModule ended it. Let it succeed, or raise attemptLimit.`,
      { cause },
    );
  }
}
