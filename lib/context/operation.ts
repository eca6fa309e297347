import type { Leftovers } from './leftovers.js';

/**
 * What a scope is one run of: a call with its attempts, an incoming request, or the run of an
 * idempotency record. Someone may run it again, so it must know what it has written.
 */
export interface Operation {
  /** Made on first use. */
  idempotencyKey: string | undefined;
  /** The repeats that keep the key: those of this operation, every repeat at any level, or none. */
  readonly keyKeptBy: 'owner' | 'all' | 'none';
  readonly idempotent: boolean;
  /** It may repeat its work even though something beneath has raised the flag. */
  readonly ignoresFlags?: boolean;
  /** It waits outside this process and runs at least once, so a database write does not stop it. */
  readonly durable?: boolean;
  readonly finished: boolean;
  unsafeWrites: number;
  /** A request's: its writes that may have had an effect, harmless to repeat or not. */
  effects?: number;
  /** A request's: one of those turned out to have had none. */
  retractEffect?(): void;
  /** A call's, and only a call's: how many of its attempts have begun. */
  readonly attempts?: number;
  /** A call's: what its attempts' requests have left for a retry to deal with. */
  readonly leftovers?: Leftovers;
}
