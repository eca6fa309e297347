import type { ResponseSignals } from '../classify/response-signals.js';
import type { Classification } from '../classify/classification.js';
import type { Operation } from './operation.js';
import { activeScope, type Scope } from './scope.js';
import { shared } from '../settings/shared.js';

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

/** A side effect that a repeat would duplicate. It counts from the moment that it begins. */
export class Write {
  constructor(
    private operations: Operation[],
    private request: Operation | undefined,
  ) {
    for (const operation of operations) operation.unsafeWrites++;
    if (request) request.effects!++;
  }

  countsFor(operation: Operation): boolean {
    return this.operations.includes(operation);
  }

  /** There is proof that the write had no effect. */
  retract(): void {
    this.request?.retractEffect!();
    this.request = undefined;
    this.allowRepeat();
  }

  /** For an RPC that was answered. It may be made again, though it may have had an effect. */
  allowRepeat(): void {
    for (const operation of this.operations) operation.unsafeWrites--;
    this.operations = [];
  }

  /** A flag now stands for the write, which goes on counting only for those that ignore flags. */
  leaveToFlag(): void {
    for (const operation of this.operations) if (!operation.ignoresFlags) operation.unsafeWrites--;
    this.operations = this.operations.filter((operation) => operation.ignoresFlags);
  }
}

/**
 * Enters a write with everyone whose repeat would duplicate it. `scope` is `storage.getStore()`
 * as it is: work left over from an ended attempt still writes on behalf of its call. `key` is the
 * write's `Idempotency-Key`.
 */
export function beginWrite(scope: Scope | undefined, key?: string, toDatabase?: boolean): Write {
  let operations: Operation[] = [];
  let keyedForAll = false;
  for (let each = scope; each; each = each.parent) {
    const { operation } = each;
    if (keyedForAll) {
      // No repeat can duplicate it, but its request has still had an effect.
    } else if (operation.idempotencyKey !== undefined && key?.includes(operation.idempotencyKey)) {
      // The key is the same however often the calls beneath its owner repeat.
      operations = operation.keyKeptBy === 'none' ? [operation] : [];
      keyedForAll = operation.keyKeptBy === 'all';
    } else if (!operation.idempotent) {
      if (!(toDatabase && operation.durable)) operations.push(operation);
    } else if (key === undefined && operation.idempotencyKey === undefined) {
      // Safe to repeat, and not thanks to a key that a repeat from further out would change.
      break;
    }
    if (operation.effects !== undefined) return new Write(operations, operation);
  }
  return new Write(operations, undefined);
}

/** For a PUT or a DELETE. A repeat is harmless, but its request must not be cut off halfway. */
export function beginEffect(scope: Scope): Write {
  return new Write([], activeScope(scope)?.bounds.request as Operation | undefined);
}

/** Enters the write that an error tells of, unless a call or an RPC beneath has done so. */
export function enterWriteShownBy(scope: Scope, error: unknown, { write }: Classification): void {
  const entered =
    error === scope.lastError?.deref() || (write?.rpc && scope.lastResponse?.signals === NO_REPLY);
  if (write && !entered) beginWrite(scope, write.key, write.database);
}
