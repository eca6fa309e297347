import type { Delivery } from './delivery.js';
import type { Leftovers } from './leftovers.js';
import type { LastCommit } from './writes/last-commit.js';
import type { WriteLog, Writer } from './writes/write-log.js';

/**
 * What a scope is one run of: a call with its attempts, an incoming request, or the run of an
 * idempotency record.
 */
export interface Operation extends Writer {
  /** Made on first use. */
  idempotencyKey: string | undefined;
  /** The repeats that keep the key: those of this operation, every repeat at any level, or none. */
  readonly keyKeptBy: 'owner' | 'all' | 'none';
  readonly idempotent: boolean;
  /** It is idempotent with no help from its key, so the repeats of those around it are harmless too. */
  readonly keyless?: boolean;
  /** It waits outside this process and runs at least once, so a database write does not stop it. */
  readonly durable?: boolean;
  /** A request's: what its guards and its handler have themselves written to a database. */
  readonly writesOutsideCalls?: WriteLog;
  /** A request's: its writes that may have had an effect, harmless to repeat or not. */
  effects?: number;
  /** A request's: one of those turned out to have had none. */
  retractEffect?(): void;
  /** A message's, if its handler is decorated. */
  readonly delivery?: Delivery;
  /** A call's, and only a call's: how many of its attempts have begun. */
  readonly attempts?: number;
  /** A record's, with `transactional: true`. */
  readonly lastCommit?: LastCommit;
  /** A call's: its arguments, and its method's name if those two say what it does. */
  readonly args?: unknown[];
  readonly methodName?: string;
  /** A call's: what its attempts' requests have left for a retry to deal with. */
  readonly leftovers?: Leftovers;
}
