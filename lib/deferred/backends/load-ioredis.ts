import type { RedisOptions } from 'bullmq';
import type { Redis } from 'ioredis';
import { loadPeer } from '../../settings/load-peer.js';
import { RetryConfigError } from '../../settings/setting.js';
import type { Bullmq } from './backend.js';
import { clientOfBullmq, isBullmq5 } from './bullmq5.js';

/** `socketTimeout` came in 5.4.0, which prints a line for every reply while it is set. */
const LEAST_IOREDIS = '5.4.1';

export type CreateClient = (options: RedisOptions) => Redis;

export async function loadIoredis(bullmq: Bullmq, given: RedisOptions): Promise<CreateClient> {
  // With a `clientFactory`, BullMQ's clients may be of any driver.
  if (isBullmq5(bullmq) && !bullmq.RedisConnection.clientFactory) {
    // Only an override in the app's package.json gives BullMQ so old a copy.
    if (!('setSocketTimeout' in clientOfBullmq(bullmq, { ...given, lazyConnect: true }))) {
      throw new RetryConfigError(
        `DeferredRetryModule needs ioredis ${LEAST_IOREDIS} or later, but bullmq has been given an older one. Remove the override of its version.`,
      );
    }
    return (options) => clientOfBullmq(bullmq, options);
  }
  const { Redis } = await loadPeer('DeferredRetryModule', 'ioredis', () => import('ioredis'), {
    least: LEAST_IOREDIS,
    manifest: () => import('ioredis/package.json', { with: { type: 'json' } }),
  });
  return ({ url, ...options }) => (url ? new Redis(url, options) : new Redis(options));
}
