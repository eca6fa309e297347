export type { PrometheusRegistry } from './collectors.js';
export { RetryPrometheusModule } from './retry-prometheus.module.js';
export type {
  RetryPrometheusAsyncOptions,
  RetryPrometheusOptions,
  RetryPrometheusOptionsFactory,
} from './retry-prometheus.module.js';
