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
    if (each.detached) break;
  }
  return undefined;
}
