import type { Classification } from '../../classify/classification.js';
import type { ResponseSignals } from '../../classify/response-signals.js';
import { shared } from '../../settings/shared.js';
import type { Scope } from '../scope.js';
import { originOf } from './borrowed.js';
import { beginWrite } from './write.js';

/**
 * What a scope observes of an RPC that failed with no reply. Whoever watched it has entered its
 * write, and knows more than the error does: its key, and whether it was sent.
 */
export const NO_REPLY: ResponseSignals = shared('no-reply', () => ({
  status: undefined,
  retryAfterMs: undefined,
  flagged: false,
  vetoed: false,
}));

/** Enters the write that an error tells of, unless a call beneath or an instrument knows better. */
export function enterWriteShownBy(scope: Scope, error: unknown, { write }: Classification): void {
  if (!write || error === scope.lastError?.deref()) return;
  const { kind, key, url = '' } = write;
  if (kind === 'rpc' && scope.lastResponse?.signals === NO_REPLY) return;
  if (kind === 'http' && scope.runtime.safeToRepeat.hasUrl(() => url)) return;
  // A request's error may also tell of the client's earlier tries, which were not all seen here.
  if (kind === 'http' || kind === 'rpc' || originOf(error) === undefined)
    beginWrite(scope, kind, key);
}
