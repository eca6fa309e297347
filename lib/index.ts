export { Backoff } from './backoff/backoff.js';
export type { BackoffFunction, BackoffTuning, Jitter } from './backoff/backoff.js';
export { isTransactionConflict, isTransient } from './classify/classify.js';
export type { WriteKind } from './classify/classification.js';
export type { ErrorMatcher } from './classify/matcher.js';
export type { ErrorSummary } from './classify/summary.js';
export type { AttemptContext } from './context/attempt-context.js';
export type { SafeWrite } from './context/writes/safe-to-repeat.js';
export {
  AttemptTimeoutError,
  CallCancelledError,
  DeadlineExceededError,
  RefusalError,
  RetryError,
  type RefusalReason,
} from './errors/errors.js';
export type { InstrumentStatus } from './instrument/instrument.js';
export type { MethodMetrics } from './metrics/counters.js';
export type { DurationMetrics } from './metrics/durations.js';
export { RETRY_CHANNEL } from './metrics/event-hub.js';
export type { RetryEvent } from './metrics/events.js';
export type { StopReason } from './metrics/stop-reason.js';
export type { ExecuteOptions } from './nest/function-plans.js';
export type {
  RetryModuleAsyncOptions,
  RetryModuleOptions,
  RetryOptionsFactory,
} from './nest/module-options.js';
export { RetryContextInterceptor } from './nest/retry-context.interceptor.js';
export { RetryMetricsService } from './nest/retry-metrics.service.js';
export type { MethodDescription } from './policy/description.js';
export type { MetricsSnapshot } from './nest/retry-metrics.service.js';
export { RetryModule } from './nest/retry.module.js';
export { RetryService } from './nest/retry.service.js';
export { Retryable } from './nest/retryable.decorator.js';
export type {
  PolicyOptions,
  RetryableOptions,
  RetryOptions,
  RetryRule,
  UpcomingRetry,
} from './policy/options.js';
export { CircuitOpenError } from './protection/breaker/circuit-open.error.js';
export type { CircuitBreakerOptions } from './protection/breaker/options.js';
export type { BudgetOptions } from './protection/budget/options.js';
export { BulkheadFullError } from './protection/bulkhead/bulkhead-full.error.js';
export type { BulkheadOptions } from './protection/bulkhead/options.js';
export type { DependencyChange, DependencyState, ProtectionOptions } from './protection/gates.js';
export type { RateLimitOptions } from './protection/rate-limit/options.js';
export { RateLimitedError } from './protection/rate-limit/rate-limited.error.js';
export type { Duration } from './settings/readers.js';
export { RetryConfigError } from './settings/setting.js';
export type { PropagationOptions } from './wire/options.js';
export { RetryContext } from './wire/retry-context.js';
