import type { Runtime } from './runtime.js';
import type { Operation } from './operation.js';
import { Scope } from './scope.js';
import type { WriteLog } from './writes/write-log.js';

/** A scope that runs once, and so keeps its own operation. */
export abstract class WorkScope extends Scope implements Operation {
  readonly operation: Operation = this;
  readonly number = 1;
  idempotent = false;
  idempotencyKey: string | undefined = undefined;
  writes: WriteLog | undefined = undefined;
  abstract readonly keyKeptBy: Operation['keyKeptBy'];

  protected constructor(
    readonly runtime: Runtime,
    parent: Scope | undefined,
    abortable: boolean,
  ) {
    super(parent, abortable);
  }

  get finished(): boolean {
    return this.ended;
  }
}
