import type { Runtime } from './runtime.js';
import type { Operation } from './operation.js';
import { Scope } from './scope.js';

/** A scope that runs once, and so keeps its own operation. */
export abstract class WorkScope extends Scope implements Operation {
  idempotencyKey: string | undefined = undefined;
  unsafeWrites = 0;
  abstract readonly keyKeptBy: Operation['keyKeptBy'];

  protected constructor(
    readonly runtime: Runtime,
    parent: Scope | undefined,
    abortable: boolean,
  ) {
    super(parent, abortable);
  }

  get operation(): Operation {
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
