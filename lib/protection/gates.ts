import type { Readers } from '../settings/read-options.js';
import type { Switch } from '../settings/readers.js';
import { circuitBreaker, type BreakerState, type CircuitState } from './breaker/circuit-breaker.js';
import type { CircuitBreakerOptions } from './breaker/options.js';
import { readBudget, type BudgetOptions, type BudgetSettings } from './budget/options.js';
import type { BudgetState, BudgetStatus } from './budget/retry-budget.js';
import type { AdaptiveStatus } from './bulkhead/adaptive-limit.js';
import { bulkhead, type BulkheadState } from './bulkhead/bulkhead.js';
import type { BulkheadOptions } from './bulkhead/options.js';
import type { GateDefinition } from './gate.js';
import { pauseOnRetryAfter, type PauseState } from './pause/pause.js';
import type { RateLimitOptions } from './rate-limit/options.js';
import { rateLimit, type RateLimitState } from './rate-limit/rate-limiter.js';

/** In the order that an attempt passes them. The budget is no gate: it pays for retries only. */
const LIST: Record<GateOption, GateDefinition> = {
  circuitBreaker,
  pauseOnRetryAfter,
  rateLimit,
  bulkhead,
};

/** Shared by all methods with the same `dependency`. `false` turns any of them off. */
export interface ProtectionOptions {
  /** Pays retries from an allowance that successes refill. Default: on. */
  budget?: Switch | BudgetOptions;
  /** Refuses calls for a while once too many attempts fail. Default: off. */
  circuitBreaker?: Switch | CircuitBreakerOptions;
  /**
   * One `Retry-After` that fails an attempt, even a nested call's, holds back every call, and then lets
   * them go gradually. Default: off.
   */
  pauseOnRetryAfter?: Switch;
  /** Limits how many attempts run at once. `'adaptive'` finds the limit, and needs `attemptTimeout`. Default: off. */
  bulkhead?: false | string | BulkheadOptions;
  /** Limits how many attempts start in a span of time. Default: off. */
  rateLimit?: false | string | RateLimitOptions;
}

/** Has a key for each protection that is on. */
export interface DependencyState {
  budget?: BudgetState;
  breaker?: BreakerState;
  pause?: PauseState;
  rateLimit?: RateLimitState;
  bulkhead?: BulkheadState;
}

export type DependencyChange =
  | { type: 'breaker'; dependency: string; state: CircuitState }
  | { type: 'pause'; dependency: string; state: PauseState['state'] }
  | { type: 'bulkhead'; dependency: string; state: AdaptiveStatus }
  | { type: 'budget'; dependency: string; state: BudgetStatus };

declare module '../errors/errors.js' {
  interface RefusalReasons {
    circuitOpen: true;
    rateLimited: true;
    bulkheadFull: true;
  }
}

type GateOption = Exclude<keyof ProtectionOptions, 'budget'>;

/** A key is undefined where it was not written. */
export interface ProtectionSettings extends Partial<Record<GateOption, object | false>> {
  budget?: BudgetSettings | false;
}

export const GATES = (Object.keys(LIST) as GateOption[]).map((option) => ({
  ...LIST[option],
  option,
  stateKey: (LIST[option].stateKey ?? option) as keyof DependencyState,
}));

export const REFUSALS = GATES.flatMap(({ refusal }) => (refusal ? [refusal] : []));

export const protectionReaders = Object.fromEntries([
  ['budget', readBudget],
  ...GATES.map(({ option, read }) => [option, read]),
]) as Readers<ProtectionSettings>;
