import { DETACHED } from '../context/detached.js';
import { activeScope, storage, type Scope } from '../context/scope.js';
import { trafficOf } from '../context/writes/traffic.js';
import { settingsOf } from './options.js';
import { outgoingHeaders } from './request-headers.js';
import { sendsTo } from './trust.js';

/**
 * The scope that a request made now belongs to, even one that has ended: its writes still count.
 * Undefined if its app leaves clients alone.
 */
export function currentSender(): Scope | undefined {
  const scope = storage.getStore();
  if (!scope || scope === DETACHED || !settingsOf(scope.runtime).instrument) return undefined;
  trafficOf(scope);
  return scope;
}

/** The flag and the deadline, if there are any and all of the request's targets may have them. */
export function headersFor(
  sender: Scope,
  targets: () => string[] | undefined,
  deadline: number = activeScope(sender)?.deadline ?? Infinity,
): Record<string, string> | undefined {
  const scope = activeScope(sender);
  if (!scope || (!scope.sendsFlag && deadline === Infinity)) return undefined;
  const settings = settingsOf(scope.runtime);
  const trusted = targets()?.every((target) => sendsTo(settings, target));
  return trusted ? outgoingHeaders(scope, deadline) : undefined;
}
