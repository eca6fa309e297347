import type { Runtime } from './runtime.js';
import { Scope, type Ledger } from './scope.js';

/** A scope that runs once, and so keeps its own ledger. */
export abstract class WorkScope extends Scope implements Ledger {
  idempotencyKey: string | undefined = undefined;
  unsafeWrites = 0;
  abstract readonly keyKeptBy: Ledger['keyKeptBy'];

  protected constructor(
    readonly runtime: Runtime,
    parent: Scope | undefined,
    abortable: boolean,
  ) {
    super(parent, abortable);
  }

  get ledger(): Ledger {
    return this;
  }

  get number(): number {
    return 1;
  }

  get idempotent(): boolean {
    return false;
  }

  get finished(): boolean {
    return this.ended;
  }
}
