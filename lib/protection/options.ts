import { readOptions, type Readers } from '../settings/read-options.js';
import {
  numberReader,
  readDuration,
  readPositiveDuration,
  toBoolean,
  wholeNumberReader,
  type Duration,
  type Numeric,
  type Switch,
} from '../settings/readers.js';
import type { Reader } from '../settings/setting.js';

export interface BudgetOptions {
  /** Retries that can be made at once with no success to pay for them. Default: 200. */
  burst?: Numeric;
  /** Retries a second that are allowed however long the dependency stays down. Default: 5. */
  perSecond?: Numeric;
}

export interface CircuitBreakerOptions {
  /** Share of attempts, above 0 and up to 1, whose retryable failure opens it. Default: 0.5. */
  failureRate?: Numeric;
  /** Attempts that the window must hold before the breaker can open. Default: 20. */
  minimumCalls?: Numeric;
  /** How far back attempts are counted. Default: `'10s'`. */
  window?: Duration;
  /** How long calls are refused before a probe is let through. Default: `'5s'`. */
  openFor?: Duration;
  /** Trial attempts that must all be answered for the breaker to close. Default: 1. */
  probes?: Numeric;
}

export interface BulkheadOptions {
  /** Attempts that may run at once. Required. */
  maxConcurrent: Numeric;
  /** Calls that may wait for a slot. Default: 0. */
  maxQueue?: Numeric;
}

export interface RateLimitOptions {
  /** Attempts that may start in any span of `per`. Required. */
  limit: Numeric;
  /** The span that `limit` applies to, such as `'1s'`. Required. */
  per: Duration;
  /** A call whose turn is further off than this is refused at once. Default: 0. */
  maxWait?: Duration;
}

/** Shared by all methods with the same `dependency`. `false` turns any of them off. */
export interface ProtectionOptions {
  /** Pays retries from an allowance that successes refill. Default: on. */
  budget?: Switch | BudgetOptions;
  /** Refuses calls for a while once too many attempts fail. Default: off. */
  circuitBreaker?: Switch | CircuitBreakerOptions;
  /** Limits how many attempts run at once. Default: off. */
  bulkhead?: false | string | BulkheadOptions;
  /** Limits how many attempts start in a span of time. Default: off. */
  rateLimit?: false | string | RateLimitOptions;
}

/** Every option present, as a number. Durations are milliseconds. */
type Clean<Options> = Record<keyof Options, number>;

export type BudgetSettings = Clean<BudgetOptions>;
export type CircuitBreakerSettings = Clean<CircuitBreakerOptions>;
export type BulkheadSettings = Clean<BulkheadOptions>;
export type RateLimitSettings = Clean<RateLimitOptions>;

/** A key is undefined where it was not written. */
export interface ProtectionSettings {
  budget?: BudgetSettings | false;
  circuitBreaker?: CircuitBreakerSettings | false;
  bulkhead?: BulkheadSettings | false;
  rateLimit?: RateLimitSettings | false;
}

export const DEFAULT_BUDGET: BudgetSettings = { burst: 200, perSecond: 5 };

/** Reads `false`, `true` or an object. An option without a default is required. */
function protectionReader<T extends object>(
  readers: Readers<T>,
  defaults: Partial<T>,
  example: string,
): Reader<T | false> {
  const required = Object.keys(readers).filter((key) => !(key in defaults));
  const fix = `Use ${required.length === 0 ? 'true, ' : ''}false or an object such as ${example}.`;
  return (value, setting) => {
    // A number would read as a limit, so 1 and 0 are not taken for on and off.
    const on = typeof value === 'number' ? undefined : toBoolean(value);
    if (on === false) return false;
    if (on ? required.length > 0 : typeof value !== 'object') setting.reject(value, fix);
    const settings = { ...defaults, ...(on ? {} : readOptions(value, setting, readers)) };
    const missing = required.find((key) => !(key in settings));
    if (missing) setting.child(missing).reject(undefined, `It is required, as in ${example}.`);
    return settings as T;
  };
}

export const protectionReaders: Readers<ProtectionSettings> = {
  budget: protectionReader<BudgetSettings>(
    {
      burst: wholeNumberReader(1),
      perSecond: numberReader('a number above zero', (n) => n > 0 && n < Infinity),
    },
    DEFAULT_BUDGET,
    '{ burst: 200, perSecond: 5 }',
  ),
  circuitBreaker: protectionReader<CircuitBreakerSettings>(
    {
      failureRate: numberReader(
        'a share above 0 and up to 1, such as 0.5 for half',
        (n) => n > 0 && n <= 1,
      ),
      minimumCalls: wholeNumberReader(1),
      window: readPositiveDuration,
      openFor: readPositiveDuration,
      probes: wholeNumberReader(1),
    },
    { failureRate: 0.5, minimumCalls: 20, window: 10_000, openFor: 5_000, probes: 1 },
    "{ failureRate: 0.5, openFor: '5s' }",
  ),
  bulkhead: protectionReader<BulkheadSettings>(
    { maxConcurrent: wholeNumberReader(1), maxQueue: wholeNumberReader(0) },
    { maxQueue: 0 },
    '{ maxConcurrent: 10 }',
  ),
  rateLimit: protectionReader<RateLimitSettings>(
    { limit: wholeNumberReader(1), per: readPositiveDuration, maxWait: readDuration },
    { maxWait: 0 },
    "{ limit: 100, per: '1s' }",
  ),
};
