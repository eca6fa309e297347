import type { Bounds } from '../context/bounds.js';
import type { Runtime } from '../context/runtime.js';
import { storage } from '../context/scope.js';
import { WorkScope } from '../context/work-scope.js';

/** Work that must finish once begun. It inherits flags, but no deadline or disconnect. */
export class RecordScope extends WorkScope {
  readonly keyKeptBy = 'all';
  /** Any later request can run it again, whatever flag the first one was given. */
  readonly ignoresFlags = true;

  constructor(runtime: Runtime, idempotencyKey: string) {
    super(runtime, storage.getStore(), true);
    this.idempotencyKey = idempotencyKey;
  }

  protected narrow({ heldBy, flaggedBy }: Bounds): Bounds {
    return { heldBy, flaggedBy };
  }

  override end(): void {
    this.passUp();
    super.end();
  }
}
