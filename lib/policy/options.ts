import type { Backoff, BackoffFunction } from '../backoff/backoff.js';
import type { ErrorMatcher } from '../classify/matcher.js';
import type { ProtectionOptions } from '../protection/gates.js';
import type { Duration, Numeric, Switch } from '../settings/readers.js';

// A decorator's options cannot be tied to the types of the method, so users annotate their own.
// oxlint-disable-next-line typescript/no-explicit-any
type Untyped = any;

/** Gives a kind of error a strategy of its own. */
export interface RetryRule {
  when: ErrorMatcher | readonly ErrorMatcher[];
  /** Default: the policy's. */
  backoff?: Backoff | Duration | BackoffFunction;
  /** Counts all of the call's attempts, whatever failed them. Default: the policy's. */
  maxAttempts?: Numeric;
}

/** What `onRetry` is told. */
export interface UpcomingRetry {
  /** `Class.method` */
  method: string;
  /** The attempt that failed, counting from 1. */
  attempt: number;
  /** Milliseconds until the next attempt. */
  waitMs: number;
  /** What the attempt threw. */
  error: unknown;
  /** What the attempt returned, if that is why it is retried. */
  result?: unknown;
}

export interface RetryOptions extends ProtectionOptions {
  /** Counts the first call. `1` fails fast and `Infinity` outlasts an outage. Default: 3. */
  maxAttempts?: Numeric;
  /** The wait between attempts. Default: `Backoff.exponential(200)`. */
  backoff?: Backoff | Duration | BackoffFunction;
  /** What is retried; the first match wins. Default: all but known-permanent errors. */
  retryOn?: ErrorMatcher | RetryRule | readonly (ErrorMatcher | RetryRule)[];
  /** What is never retried; beats `retryOn`. Default: nothing. */
  neverRetryOn?: ErrorMatcher | readonly ErrorMatcher[];
  /**
   * Which returned values are retried. The last is returned as it is, and the bodies of the others are
   * cancelled. Default: a fetch `Response` whose status would be retried.
   */
  retryOnResult?: ((result: Untyped) => boolean) | false;
  /** The limit of one attempt, in milliseconds or as `'2s'`. Default: none (`false`). */
  attemptTimeout?: Duration | false;
  /** The limit of the whole call, waits included. Default: none (`false`). */
  totalTimeout?: Duration | false;
  /** The call gives up when a server's `Retry-After` is longer than this. Default: 60 s. */
  maxRetryAfter?: Duration;
  /** Which of several nested calls retries. Default: `'innermost'`. */
  retryAt?: 'innermost' | 'here' | 'everyLevel';
  /** Inherit no deadline, flag or disconnect from the caller. Default: false. */
  detached?: Switch;
  /**
   * `true`: safe to repeat, POSTs and all. `false`: runs at most once, since even a refused connection
   * says nothing of the steps before it. Default: unset, so the writes that are seen decide.
   */
  idempotent?: Switch;
  /** Awaited before each wait, with the instance as `this`. Its failure changes nothing. */
  onRetry?: ((this: Untyped, retry: UpcomingRetry) => unknown) | false;
  /** A function or method name that answers when a retryable failure or a refusal ends the call. */
  fallback?: ((this: Untyped, error: Untyped, ...args: Untyped[]) => unknown) | string | false;
  /**
   * The name under which budget, breaker, bulkhead and rate limit are shared, or a list of names to fail
   * over along, or a function of the arguments that gives either. Default: the method.
   */
  dependency?: string | readonly string[] | ((...args: Untyped[]) => string | readonly string[]);
  /** Start the next attempt when this one has run for `after`. Needs `idempotent: true`. Default: off. */
  hedge?: { after: Duration } | false;
}

export interface RetryableOptions extends RetryOptions {
  /**
   * The named policy that the other options override, or a function of the arguments that names it once
   * for each call. `describe()` and `forceOpen` know a policy so named only from its first call on.
   */
  policy?: string | ((...args: Untyped[]) => string);
}

/** The policies of an app, or of one of its modules. */
export interface PolicyOptions {
  /** Options for every call, weaker than a named policy's and the method's own. */
  defaults?: RetryOptions;
  /** Named policies, for `@Retryable('name')`. */
  policies?: Record<string, RetryOptions>;
}
