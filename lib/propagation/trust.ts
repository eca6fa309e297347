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
  return affirms(() => settings.acceptFrom(peerAddress, headers));
}

/** Whether our headers may go to `target`: a URL, a `host` or a `host:port`. */
export function sendsTo(settings: PropagationSettings, target: URL | string): boolean {
  return affirms(() => {
    const url = typeof target === 'string' ? toUrl(target) : target;
    return url !== undefined && settings.sendTo(url);
  });
}

function toUrl(target: string): URL | undefined {
  return /^https?:\/\//i.test(target) ? new URL(target) : urlOfHost(target);
}

/** A rule that throws, or answers with a promise, has not said yes. */
function affirms(rule: () => unknown): boolean {
  try {
    return Boolean(refusePromise(rule()));
  } catch {
    return false;
  }
}
