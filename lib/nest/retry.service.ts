import { Inject, Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { watchSignal } from '../arguments/signals.js';
import { AttemptContext } from '../context/attempt-context.js';
import { storage } from '../context/scope.js';
import { Call } from '../engine/call.js';
import { run } from '../engine/retry.js';
import type { InstrumentStatus } from '../instrument/instrument.js';
import { listInstruments } from '../instrument/registry.js';
import { describePolicy, type MethodDescription } from '../policy/description.js';
import type { RetryOptions } from '../policy/options.js';
import { followPromise } from '../returns/promise.js';
import type { Binding } from './binding.js';
import { FunctionPlans, type ExecuteOptions } from './function-plans.js';
import { updatePolicy } from './policy-update.js';
import { APP_BINDING } from './tokens.js';

@Injectable()
export class RetryService {
  private readonly plans: FunctionPlans;

  /** @internal */
  constructor(@Inject(APP_BINDING) private readonly binding: Binding) {
    this.plans = new FunctionPlans(binding);
  }

  /** Retries `work` as `@Retryable` would. Takes options, or a policy's name. */
  execute<T>(
    work: (attempt: AttemptContext) => T | PromiseLike<T> | Observable<T>,
    options?: ExecuteOptions | string,
  ): Promise<T> {
    try {
      const plan = this.plans.for(options);
      const signal = typeof options === 'object' ? options.signal : undefined;
      const method = (): unknown => work(new AttemptContext(storage.getStore()!));
      const call = new Call(plan, undefined, method, [], followPromise, signal !== undefined);
      return (signal ? runUntil(signal, call) : run(call)) as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Every decorated method, with its policy, where each value came from, and its worst case. */
  describe(): MethodDescription[] {
    return Array.from(this.binding.plans, ([name, { current }]) =>
      describePolicy(name, current.policy, current.layers),
    );
  }

  /**
   * Changes these options of a named policy, for the calls that begin afterwards. Its protections keep their
   * state. A bad value throws, and changes nothing.
   */
  updatePolicy(name: string, options: RetryOptions): void {
    updatePolicy(this.binding, name, options);
  }

  /** What the library patches in other packages, with the state of each and what a failure loses. */
  instruments(): InstrumentStatus[] {
    return listInstruments(this.binding.runtime);
  }

  /** Refuses every call to a dependency with `CircuitOpenError`, until `release`. */
  forceOpen(dependency: string): void {
    this.binding.runtime.dependencies.forceOpen(dependency);
  }

  /** Undoes `forceOpen`. */
  release(dependency: string): void {
    this.binding.runtime.dependencies.release(dependency);
  }

  /** Gives every call of this app one attempt, and ends the waits for a retry, until `enableRetries`. */
  disableRetries(): void {
    this.switchRetries(false);
  }

  enableRetries(): void {
    this.switchRetries(true);
  }

  private switchRetries(enabled: boolean): void {
    const { runtime } = this.binding;
    runtime.dependencies.fleet?.switchRetries(enabled);
    runtime.switchRetries(enabled);
  }
}

function runUntil(signal: AbortSignal, call: Call): Promise<unknown> {
  if (signal.aborted) return Promise.reject(signal.reason);
  const unwatch = watchSignal(signal, () =>
    call.abort({ cause: 'cancelled', reason: signal.reason }),
  );
  // `finally` would make three more promises.
  return run(call).then(
    (value) => {
      unwatch();
      return value;
    },
    (error: unknown) => {
      unwatch();
      throw error;
    },
  );
}
