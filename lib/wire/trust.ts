import { LRUCache } from 'lru-cache';
import type { CallerLimits, RequestLimits } from '../context/request-scope.js';
import type { Runtime } from '../context/runtime.js';
import { refusePromise } from '../settings/user-function.js';
import { urlOfHost } from './addresses.js';
import { settingsOf, type PropagationSettings } from './options.js';
import { NO_LIMITS, readCallerLimits } from './request-headers.js';

/** An address, which may have a port. Undefined on a Unix socket, and behind a broker. */
type Peer = string | undefined;

/** The limits of an incoming request or RPC: this service's own, and what a trusted caller has asked. */
export function limitsOf(
  runtime: Runtime,
  headers: unknown,
  peer: () => Peer,
  asked: CallerLimits = readCallerLimits(headers),
): RequestLimits {
  const settings = settingsOf(runtime);
  const asks = asked.held || asked.callerMs < Infinity || asked.afterReceiptMs !== undefined;
  const { held, callerMs, afterReceiptMs } =
    asks && accepts(settings, peer(), headers) ? asked : NO_LIMITS;
  return { held, callerMs, afterReceiptMs, serviceMs: settings.deadline };
}

/** Whether a caller's flag and deadline count. It takes microseconds, so ask only if there are any. */
export function accepts(settings: PropagationSettings, peer: Peer, headers: unknown): boolean {
  return saysYes(() => settings.acceptFrom(peer, headers as Record<string, unknown>));
}

/** Whether our headers may go to `target`: a URL, a `host` or a `host:port`. */
export function sendsTo(settings: PropagationSettings, target: URL | string): boolean {
  return saysYes(() => {
    const origin = originOf(String(target));
    return origin && settings.sendTo(origin);
  });
}

/** Parsing a URL would cost a request more than all else that is done for it. */
const origins = new LRUCache<string, URL>({ max: 1000 });

function originOf(target: string): URL | undefined {
  let origin = origins.get(target);
  if (origin) return origin;
  const url = urlOf(target);
  if (url) origins.set(target, (origin = new URL(url.origin)));
  return origin;
}

function urlOf(target: string): URL | undefined {
  if (/^(?:http|ws)s?:\/\//i.test(target)) return new URL(target.replace(/^ws/i, 'http'));
  // The scheme of any other URL, or the start of a path, would pass for a single-label name.
  return target.includes('/') ? undefined : urlOfHost(target);
}

/** A rule that throws, or answers with a promise, has not said yes. */
function saysYes(rule: () => unknown): boolean {
  try {
    return Boolean(refusePromise(rule()));
  } catch {
    return false;
  }
}
