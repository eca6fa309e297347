import { DeadlineExceededError } from '../errors/errors.js';
import { now } from '../time/clock.js';
import { activeScope, type Abort, type Scope } from './scope.js';

/** Why a request may not be sent from `sender`, if it may not. */
export function refusalIn(sender: Scope, _isWrite: boolean): Abort | undefined {
  const scope = activeScope(sender);
  if (!scope?.abortable) return undefined;
  if (scope.aborted || now() < scope.cutsAt) return scope.aborted;
  return { cause: 'deadline', reason: new DeadlineExceededError() };
}
