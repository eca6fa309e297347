import { shared } from '../settings/shared.js';
import { UNBOUNDED, type Bounds } from './bounds.js';
import type { Runtime } from './runtime.js';
import { storage } from './scope.js';
import { WorkScope } from './work-scope.js';

class DetachedScope extends WorkScope {
  readonly keyKeptBy = 'none';
  override idempotent = true;
  override ended = true;

  constructor() {
    super(undefined as unknown as Runtime, undefined, false);
  }

  protected narrow(): Bounds {
    return UNBOUNDED;
  }
}

/** Tells work that is meant to be nobody's from work that has lost its context, and may be anybody's. */
export const DETACHED: WorkScope = shared('detached', () => new DetachedScope());

export function runDetached<T>(work: () => T): T {
  return storage.run(DETACHED, work);
}
