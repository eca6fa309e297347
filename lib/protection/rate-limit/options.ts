import { readDuration, readPositiveDuration, wholeNumberReader } from '../../settings/readers.js';
import type { Duration, Numeric } from '../../settings/readers.js';
import { protectionReader } from '../read-protection.js';

export interface RateLimitOptions {
  /** Attempts that may start in any span of `per`. Required. */
  limit: Numeric;
  /** The span that `limit` applies to, such as `'1s'`. Required. */
  per: Duration;
  /** A call whose turn is further off than this is refused at once. Default: 0. */
  maxWait?: Duration;
}

export type RateLimitSettings = Record<keyof RateLimitOptions, number>;

export const readRateLimit = protectionReader<RateLimitSettings>(
  { limit: wholeNumberReader(1), per: readPositiveDuration, maxWait: readDuration },
  { maxWait: 0 },
  "{ limit: 100, per: '1s' }",
);
