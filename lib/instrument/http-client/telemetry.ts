import type { HeaderReader } from './headers.js';

const SENTRY_PATH = /\/api\/\d+\/envelope\/(?:\?|$)/;
const SENTRY_KEY = /[?&]sentry_key=/;

/**
 * Exporters POST from the context of whichever span or error set them off. That is no work of the
 * call's: it must not count as its write, lend it a response, or be aborted with it.
 */
export function isTelemetry(method: string, path: string, header: HeaderReader): boolean {
  if (method !== 'POST') return false;
  if (header('user-agent')?.includes('OTel-OTLP-Exporter')) return true;
  // A business route can have the same path, but not Sentry's credentials too.
  return SENTRY_PATH.test(path) && (SENTRY_KEY.test(path) || header('x-sentry-auth') !== undefined);
}
