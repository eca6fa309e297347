import type { CallHooks, HookedCall, Runtime } from '../context/runtime.js';
import type { Wait } from '../engine/wait.js';
import { now } from '../time/clock.js';
import type { PlannedFault } from './fault.js';

/** What a test has planned for one method, and what has happened to it. */
interface Script {
  readonly faults: PlannedFault[];
  readonly waits: number[];
}

/** Skips every wait for a retry, notes it, and throws the planned faults. */
export class TestHooks implements CallHooks {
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

  beforeAttempt({ plan, attempts }: HookedCall): void {
    // Only a deferred job gets this far: each of its attempts is a call of its own.
    if (attempts > this.attemptLimit) throw this.tooManyTries(plan.name);
    const { faults } = this.scriptOf(plan.name);
    const [fault] = faults;
    if (!fault) return;
    if (--fault.times === 0) faults.shift();
    throw fault.makeError();
  }

  beforeBackoff(call: HookedCall, waitMs: number, lastError: unknown): number {
    const tries = (this.tries.get(call) ?? 0) + 1;
    this.tries.set(call, tries);
    if (tries >= this.attemptLimit && !call.durable) {
      call.abort({ cause: 'cancelled', reason: this.tooManyTries(call.plan.name, lastError) });
    } else {
      this.scriptOf(call.plan.name).waits.push(waitMs);
      // What is skipped still counts against `totalTimeout`.
      call.startedAt -= waitMs;
    }
    return 0;
  }

  install(runtime: Runtime): this {
    runtime.hooks = this;
    // No time passes to refill a budget.
    runtime.budgetsEnabled = false;
    // Nest builds providers side by side, so one may have begun a backoff before the kit was there.
    for (const wait of runtime.waits as Set<Wait>) {
      if (wait.whenDue || wait.dueAt === 0) continue;
      this.scriptOf(wait.call.plan.name).waits.push(Math.round(wait.dueAt - now()));
      wait.ring();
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
