import {
  readBoolean,
  readDuration,
  readPositiveDuration,
  wholeNumberReader,
} from '../../settings/readers.js';
import type { Duration, Numeric, Switch } from '../../settings/readers.js';
import { protectionReader } from '../read-protection.js';

export interface RateLimitOptions {
  /** Attempts that may start in any span of `per`. Required. */
  limit: Numeric;
  /** The span that `limit` applies to, such as `'1s'`. Required. */
  per: Duration;
  /** A call whose turn is further off than this is refused at once. Default: 0. */
  maxWait?: Duration;
  /**
   * One limit for all replicas. Each applies its own `limit` and `per`, so change them on all. A wait may
   * then exceed `maxWait` a little. Needs `SharedLimitsModule`. Default: false.
   */
  shared?: Switch;
}

export interface RateLimitSettings {
  limit: number;
  per: number;
  maxWait: number;
  shared: boolean;
}

export const readRateLimit = protectionReader<RateLimitSettings>(
  {
    limit: wholeNumberReader(1),
    per: readPositiveDuration,
    maxWait: readDuration,
    shared: readBoolean,
  },
  { maxWait: 0, shared: false },
  "{ limit: 100, per: '1s' }",
);
