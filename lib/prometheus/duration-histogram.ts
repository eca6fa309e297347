import { DURATION_BOUNDS, type DurationMetrics } from '../metrics/durations.js';
import { total, type Point } from '../telemetry/metric-families.js';
import type { Reading } from '../telemetry/readings.js';

export const DURATION_NAME = 'nestjs_retryable_call_duration_seconds';

type Part = [suffix: string, value: (duration: DurationMetrics) => number, labels?: { le: string }];

const PARTS: Part[] = [
  ...DURATION_BOUNDS.map((bound, i): Part => [
    'bucket',
    ({ buckets }) => buckets[i].count,
    { le: String(bound / 1000) },
  ]),
  ['bucket', ({ count }) => count, { le: '+Inf' }],
  ['sum', ({ sumMs }) => sumMs / 1000],
  ['count', ({ count }) => count],
];

/** A method gets its buckets with its first finished call. */
export function durationPoints({ methods }: Reading): (Point & { metricName: string })[] {
  return [...methods].flatMap(([method, group]) => {
    const durations = group.map(({ duration }) => duration).filter(({ count }) => count > 0);
    if (durations.length === 0) return [];
    return PARTS.map(([suffix, valueOf, labels]) => ({
      metricName: `${DURATION_NAME}_${suffix}`,
      labels: { method, ...labels },
      value: total(durations, valueOf)!,
    }));
  });
}
