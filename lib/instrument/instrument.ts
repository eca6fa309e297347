import type { Patches } from './patch.js';

/** Something of another package's that the library patches or subscribes to. */
export interface Instrument<Target = void> {
  readonly name: string;
  /**
   * A `'client'` is patched for the whole process, unless `propagation.instrument` is false, and a
   * `'process'` always. The target of an `'app'` is one app's own object, which nest/ hands over.
   */
  readonly kind: 'client' | 'process' | 'app';
  /** What the app goes without if this fails, in a sentence for the log. */
  readonly lost: string;
  /** Imports the target, by a literal name for bundlers. Gives undefined if its package is absent. */
  load?(): Promise<Target | undefined>;
  /**
   * Runs for each app, and with no `load` again after bootstrap. Throws if the target has changed
   * shape. What was patched until then stays, so begin with whatever the rest relies on.
   */
  install(patches: Patches, target: Target): 'absent' | void;
}

export interface InstrumentStatus {
  name: string;
  /**
   * `'absent'`: the app lacks the package or server. `'switchedOff'`: by `propagation.instrument`.
   * `'unwatched'`: the app has a driver that cannot be patched.
   */
  state: 'active' | 'absent' | 'switchedOff' | 'failed' | 'unwatched';
  /** What the app goes without, unless it is active or absent. */
  lost?: string;
  /** Why it failed, or is unwatched. */
  reason?: string;
}
