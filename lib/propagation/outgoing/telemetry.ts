import { headerValues } from '../../classify/headers.js';

const SENTRY_PATH = /\/api\/\d+\/envelope\/(?:\?|$)/;

/**
 * Exporters POST from the context of whichever span or error set them off. That is no work of the
 * call's: it must not count as its write, lend it a response, or be aborted with it.
 */
export function isTelemetry(method: string, path: string, headers: () => unknown): boolean {
  if (method !== 'POST') return false;
  const agents = headerValues(headers(), 'user-agent');
  return SENTRY_PATH.test(path) || agents.some((agent) => agent.includes('OTel-OTLP-Exporter'));
}
