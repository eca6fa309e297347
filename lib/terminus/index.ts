export { RetryHealthIndicator } from './retry-health.indicator.js';
export type { BreakerCheck, DeferredQueueCheck, RetryHealth } from './retry-health.indicator.js';
export { RetryHealthModule } from './retry-health.module.js';
