import type { Ledger, Scope } from './scope.js';

/** A side effect that a repeat would duplicate. It counts from the moment that it begins. */
export class Write {
  constructor(private ledgers: Ledger[]) {
    for (const ledger of ledgers) ledger.unsafeWrites++;
  }

  /** There is proof that the write had no effect. */
  retract(): void {
    for (const ledger of this.ledgers) ledger.unsafeWrites--;
    this.ledgers = [];
  }
}

/**
 * Enters a write with everyone whose repeat would duplicate it. `scope` is `storage.getStore()`
 * as it is: work left over from an ended attempt still writes on behalf of its call. `key` is the
 * write's `Idempotency-Key`.
 */
export function beginWrite(scope: Scope | undefined, key?: string): Write {
  let ledgers: Ledger[] = [];
  for (let each = scope; each; each = each.parent) {
    const { ledger } = each;
    if (ledger.idempotencyKey !== undefined && key?.includes(ledger.idempotencyKey)) {
      // The key is the same however often the calls beneath its owner repeat.
      ledgers = ledger.keyKeptBy === 'none' ? [ledger] : [];
      if (ledger.keyKeptBy === 'all') break;
    } else if (!ledger.idempotent) {
      ledgers.push(ledger);
    } else if (key === undefined && ledger.idempotencyKey === undefined) {
      // Safe to repeat, and not thanks to a key that a repeat from further out would change.
      break;
    }
  }
  return new Write(ledgers);
}
