import { DeadlineExceededError, type Abort } from '../errors/errors.js';
import { now } from '../time/clock.js';
import { activeScope, type Scope } from './scope.js';

/** Why a request may not be sent from `sender`, if it may not. */
export function refusalIn(sender: Scope, isWrite: boolean): Abort | undefined {
  const scope = activeScope(sender);
  if (scope?.aborted) return scope.aborted;
  if (scope?.abortable && now() >= scope.cutsAt) {
    return { cause: 'deadline', reason: new DeadlineExceededError() };
  }
  // An attempt that hung may wake at any time, and must not then write what its retry has written.
  for (let each: Scope | undefined = sender; isWrite && each; each = each.parent) {
    if (each.over && !each.ended && each.forbidsLateWrites) return each.aborted;
    if (each.keyIsElsewhere) return refusalOfSecondDependency();
    if (each.detached) break;
  }
  return undefined;
}

/**
 * Why a write to a store or a queue may not be sent. A timeout alone does not stop one, which would
 * lose work. But an attempt that runs on after its timeout must not write beside its successor.
 */
export function refusalOfLateWrite(sender: Scope | undefined): Abort | undefined {
  let aborted: Abort | undefined;
  for (let each = sender; each; each = each.detached ? undefined : each.parent) {
    if (!each.ended && (!each.over || each.forbidsLateWrites)) aborted ??= each.aborted;
    if (aborted && each.superseded) return aborted;
  }
  return undefined;
}

/** For a hedge, or for what is left of an earlier attempt. */
function refusalOfSecondDependency(): Abort {
  const reason = new Error("This write was not sent: another dependency has seen the call's key");
  return { cause: 'cancelled', reason };
}
