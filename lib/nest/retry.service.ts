import { Inject, Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { AttemptContext } from '../context/attempt-context.js';
import type { Method } from '../engine/call.js';
import { FunctionCall } from '../engine/function-call.js';
import { describePolicy, type MethodDescription } from '../policy/description.js';
import type { Binding } from './binding.js';
import { FunctionPlans, type ExecuteOptions } from './function-plans.js';
import { APP_BINDING } from './tokens.js';

@Injectable()
export class RetryService {
  private readonly plans: FunctionPlans;

  constructor(@Inject(APP_BINDING) private readonly binding: Binding) {
    this.plans = new FunctionPlans(binding);
  }

  /** Retries `work` as `@Retryable` would. Takes options, or a policy's name. */
  execute<T>(
    work: (attempt: AttemptContext) => T | PromiseLike<T> | Observable<T>,
    options?: ExecuteOptions | string,
  ): Promise<T> {
    try {
      const call = new FunctionCall(this.plans.for(options), work as Method);
      const signal = typeof options === 'object' ? options.signal : undefined;
      return (signal ? call.executeUntil(signal) : call.execute()) as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Every decorated method, with its policy, where each value came from, and its worst case. */
  describe(): MethodDescription[] {
    return Array.from(this.binding.plans.values(), ({ name, policy, layers }) =>
      describePolicy(name, policy, layers),
    );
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
    this.binding.runtime.switchRetries(false);
  }

  enableRetries(): void {
    this.binding.runtime.switchRetries(true);
  }
}
