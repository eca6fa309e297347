import { DeadlineExceededError } from '../errors/errors.js';
import { now } from '../time/clock.js';
import { activeScope, type Abort, type Scope } from './scope.js';

/** Why a request may not be sent from `sender`, if it may not. */
export function refusalIn(sender: Scope, isWrite: boolean): Abort | undefined {
  const scope = activeScope(sender);
  if (scope?.aborted) return scope.aborted;
  if (scope?.abortable && now() >= scope.cutsAt) {
    return { cause: 'deadline', reason: new DeadlineExceededError() };
  }
  return isWrite ? lapsedAbort(sender) : undefined;
}

/** An attempt that hung may wake at any time, and must not then write what its retry has written. */
function lapsedAbort(sender: Scope): Abort | undefined {
  for (let scope: Scope | undefined = sender; scope; scope = scope.parent) {
    if (scope.over && !scope.ended && scope.forbidsLateWrites) return scope.aborted;
    if (scope.detached) break;
  }
  return undefined;
}
