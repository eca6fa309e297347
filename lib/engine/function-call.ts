import { AttemptContext } from '../context/attempt-context.js';
import type { Attempt } from './attempt.js';
import { NO_ARGUMENTS, type Method } from './call.js';
import type { Plan } from './plan.js';
import { PromiseCall } from './promise-call.js';
import { watchSignal } from './signals.js';

/** A call to a function that takes the attempt. */
export class FunctionCall extends PromiseCall {
  constructor(plan: Plan, work: Method) {
    super(plan, undefined, work, NO_ARGUMENTS, false);
  }

  executeUntil(signal: AbortSignal): Promise<unknown> {
    if (signal.aborted) return Promise.reject(signal.reason);
    this.abortable = true;
    const unwatch = watchSignal(signal, () =>
      this.abort({ cause: 'cancelled', reason: signal.reason }),
    );
    return this.execute().finally(unwatch);
  }

  protected override argumentsFor(attempt: Attempt): unknown[] {
    return [new AttemptContext(attempt)];
  }
}
