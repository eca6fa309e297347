import type { Delivery } from './delivery.js';
import type { Waiting } from './runtime.js';
import type { Supervisor } from './supervisor.js';
import type { TimeLimit } from './time-limit.js';

interface Source {
  readonly over: boolean;
}

/** What the work for an incoming request needs to know of it. */
export interface Incoming extends Source {
  /** The remote caller's deadline. */
  readonly callerLimit: TimeLimit | undefined;
  /** Its writes that may have had an effect, harmless to repeat or not. */
  readonly effects: number;
  readonly disconnected: boolean;
  readonly waits: Set<Waiting>;
}

/**
 * All that a scope and those above it impose on the work inside. Each scope keeps its own, since a
 * method that pages by calling itself would otherwise walk thousands of scopes for every page.
 */
export interface Bounds {
  /** The earliest of the app's own time limits. */
  readonly limit?: TimeLimit;
  /** The scope that holds calls to one attempt. */
  readonly heldBy?: Source;
  /** The scope for whose sake requests carry the flag. */
  readonly flaggedBy?: Source & { readonly flagsUntil: number };
  readonly request?: Incoming;
  /** A broker's message, which is the supervisor too. */
  readonly delivery?: Delivery;
  readonly supervisor?: Source & Supervisor;
}

export const UNBOUNDED: Bounds = {};

/** False once a scope that imposed part of it is over, as when a request has been answered. */
export function stillApply({ limit, heldBy, flaggedBy, request, supervisor }: Bounds): boolean {
  return !(
    limit?.scope.over ||
    heldBy?.over ||
    flaggedBy?.over ||
    request?.over ||
    supervisor?.over
  );
}
