import type { MethodMetrics } from '../metrics/counters.js';
import type { DurationMetrics } from '../metrics/durations.js';
import { STOP_REASONS } from '../metrics/stop-reason.js';

const COUNTS = [
  'calls',
  'attempts',
  'retries',
  'successes',
  'successesAfterRetry',
  'failures',
  'fallbacks',
] as const;

/** Adds to `sum` all that only ever grows, which is everything but `inFlight`. */
export function addCounts(sum: MethodMetrics, more: MethodMetrics): void {
  for (const count of COUNTS) sum[count] += more[count];
  for (const reason of STOP_REASONS) sum.stopped[reason] += more.stopped[reason];
  addDurations(sum.duration, more.duration);
}

function addDurations(sum: DurationMetrics, more: DurationMetrics): void {
  sum.count += more.count;
  sum.sumMs += more.sumMs;
  sum.maxMs = Math.max(sum.maxMs, more.maxMs);
  sum.buckets.forEach((bucket, i) => (bucket.count += more.buckets[i].count));
}
