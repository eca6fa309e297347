import { brand } from '../../errors/brand.js';
import { RefusalError } from '../../errors/errors.js';

export class RateLimitedError extends RefusalError {
  constructor(dependency: string, retryAfterMs?: number) {
    super('RateLimitedError', 'The rate limit is reached', 'rateLimited', dependency, retryAfterMs);
  }
}

brand(RateLimitedError, 'RateLimitedError');
