import { AttemptContext } from './attempt-context.js';
import type { Attempt } from './attempt.js';
import { NO_ARGUMENTS, type Call, type Method } from './call.js';
import type { Plan } from './plan.js';
import { PromiseCall } from './promise-call.js';

/** A call to a function that takes the attempt. */
export class FunctionCall extends PromiseCall {
  constructor(plan: Plan, work: Method) {
    super(plan, undefined, work, NO_ARGUMENTS, false);
  }

  executeUntil(signal: AbortSignal): Promise<unknown> {
    if (signal.aborted) return Promise.reject(signal.reason);
    this.abortable = true;
    const unwatch = watch(signal, this);
    return this.execute().finally(unwatch);
  }

  protected override argumentsFor(attempt: Attempt): unknown[] {
    return [new AttemptContext(attempt)];
  }
}

/** One listener for each signal, however many calls share it: Node warns of a leak above ten. */
const watches = new WeakMap<AbortSignal, { calls: Set<Call>; listener: () => void }>();

function watch(signal: AbortSignal, call: Call): () => void {
  let entry = watches.get(signal);
  if (!entry) {
    const calls = new Set<Call>();
    const listener = (): void => {
      for (const each of calls) each.abort({ cause: 'cancelled', reason: signal.reason });
    };
    signal.addEventListener('abort', listener);
    watches.set(signal, (entry = { calls, listener }));
  }
  const { calls, listener } = entry;
  calls.add(call);
  return () => {
    calls.delete(call);
    if (calls.size > 0) return;
    watches.delete(signal);
    signal.removeEventListener('abort', listener);
  };
}
