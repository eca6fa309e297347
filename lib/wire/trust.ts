import { LRUCache } from 'lru-cache';
import { refusePromise } from '../settings/user-function.js';
import { urlOfHost } from './addresses.js';
import type { PropagationSettings } from './options.js';

/**
 * Whether a request's flag and deadline count. `peerAddress` may have a port, and is undefined on a
 * Unix socket. Ask only about a request that has one of them: this takes microseconds.
 */
export function accepts(
  settings: PropagationSettings,
  peerAddress: string | undefined,
  headers: unknown,
): boolean {
  return affirms(() => settings.acceptFrom(peerAddress, headers as Record<string, unknown>));
}

/** Whether our headers may go to `target`: a URL, a `host` or a `host:port`. */
export function sendsTo(settings: PropagationSettings, target: URL | string): boolean {
  return affirms(() => {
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
function affirms(rule: () => unknown): boolean {
  try {
    return Boolean(refusePromise(rule()));
  } catch {
    return false;
  }
}
