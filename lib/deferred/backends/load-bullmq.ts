import { loadPeer } from '../../settings/load-peer.js';
import type { Bullmq } from './backend.js';

const LEAST_BULLMQ = {
  /** The first in which a Queue can be made while Redis is down (`skipWaitingForReady`). */
  redis: '5.38.0',
  /** BullMQ 5 knows only Redis. */
  postgres: '6.9.0',
};

export function loadBullmq(backend: keyof typeof LEAST_BULLMQ): Promise<Bullmq> {
  return loadPeer(`DeferredRetryModule with ${backend}`, 'bullmq', () => import('bullmq'), {
    least: LEAST_BULLMQ[backend],
    manifest: () => import('bullmq/package.json', { with: { type: 'json' } }),
  });
}
