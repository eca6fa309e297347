export { RetryOtelModule } from './retry-otel.module.js';
export type {
  OtelMeterProvider,
  RetryOtelAsyncOptions,
  RetryOtelOptions,
  RetryOtelOptionsFactory,
} from './retry-otel.module.js';
