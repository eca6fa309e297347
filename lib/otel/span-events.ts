import type { Attributes } from '@opentelemetry/api';
import type { HedgeStarted, RetryScheduled } from '../metrics/events.js';

export const SPAN_EVENT = 'retry';

/** `retry.attempt` is the number of the attempt that is to start. */
export function attributesOf(event: RetryScheduled | HedgeStarted): Attributes {
  const common = { 'retry.method': event.method };
  if (event.type === 'hedge') {
    return {
      ...common,
      'retry.attempt': event.attempt,
      'retry.wait_ms': 0,
      'retry.reason': 'hedge',
    };
  }
  const { name, code, status } = event.error;
  return {
    ...common,
    'retry.attempt': event.attempt + 1,
    'retry.wait_ms': Math.round(event.waitMs),
    'retry.reason': status?.toString() ?? code ?? name,
    'error.type': name,
  };
}
