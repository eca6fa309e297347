import { numberReader, readPositiveDuration, wholeNumberReader } from '../../settings/readers.js';
import type { Duration, Numeric } from '../../settings/readers.js';
import { protectionReader } from '../read-protection.js';

export interface CircuitBreakerOptions {
  /** Share of attempts, above 0 and up to 1, whose retryable or transient failure opens it. Default: 0.5. */
  failureRate?: Numeric;
  /** Attempts that the window must hold before the breaker can open. Default: 20. */
  minimumCalls?: Numeric;
  /** How far back attempts are counted in full. Default: `'10s'`. */
  window?: Duration;
  /** How long calls are refused before a probe is let through. Default: `'5s'`. */
  openFor?: Duration;
  /** Trial attempts that must all be answered for the breaker to close. One failure reopens it. Default: 1. */
  probes?: Numeric;
}

export type CircuitBreakerSettings = Record<keyof CircuitBreakerOptions, number>;

const SHARE = 'a share above 0 and up to 1, such as 0.5 for half';

export const readCircuitBreaker = protectionReader<CircuitBreakerSettings>(
  {
    failureRate: numberReader(SHARE, (n) => n > 0 && n <= 1),
    minimumCalls: wholeNumberReader(1),
    window: readPositiveDuration,
    openFor: readPositiveDuration,
    probes: wholeNumberReader(1),
  },
  { failureRate: 0.5, minimumCalls: 20, window: 10_000, openFor: 5_000, probes: 1 },
  "{ failureRate: 0.5, openFor: '5s' }",
);
