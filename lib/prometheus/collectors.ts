import { shared } from '../settings/shared.js';
import type { Binding } from '../nest/binding.js';
import { METRIC_FAMILIES, type Aggregator, type Point } from '../telemetry/metric-families.js';
import { Readings, type Reading } from '../telemetry/readings.js';
import { DURATION_NAME, durationPoints } from './duration-histogram.js';

/** The part of prom-client's `Registry` that is used. */
export interface PrometheusRegistry {
  registerMetric(metric: never): void;
  removeSingleMetric(name: string): void;
}

interface Definition {
  name: string;
  type: string;
  help: string;
  aggregator?: Aggregator;
  points(reading: Reading): Point[];
}

const DEFINITIONS: Definition[] = [
  ...METRIC_FAMILIES.map((family) => ({
    ...family,
    name: `nestjs_retryable_${family.name.replaceAll('.', '_')}${family.type === 'counter' ? '_total' : ''}`,
  })),
  {
    name: DURATION_NAME,
    type: 'histogram',
    help: 'How long calls took, waits included.',
    points: durationPoints,
  },
];

/** A metric as a registry reads it. prom-client's own classes cannot take counts that are kept elsewhere. */
class Collector {
  /** An OpenMetrics registry takes the `_total` off. */
  name: string;
  readonly type: string;

  constructor(
    private readonly definition: Definition,
    private readonly read: () => Reading,
  ) {
    this.name = definition.name;
    this.type = definition.type;
  }

  async get(): Promise<object> {
    const { name, type, definition } = this;
    const values = definition.points(this.read());
    const { help, aggregator = 'sum' } = definition;
    return { name, type, help, values, aggregator };
  }

  /** The counts belong to the app: `RetryMetricsService.reset()` clears them. */
  reset(): void {}
}

/** Returns the function that takes the app out again. Apps that share a registry add up. */
export function collect(app: Binding, registry: PrometheusRegistry): () => void {
  const byRegistry = shared('prometheus', () => new WeakMap<PrometheusRegistry, Readings>());
  const readings = byRegistry.get(registry) ?? new Readings();
  byRegistry.set(registry, readings);
  const { apps } = readings;
  const remove = (): void => DEFINITIONS.forEach(({ name }) => registry.removeSingleMetric(name));

  // Registered afresh for each app, since a test may have cleared the registry.
  if (apps.size > 0) remove();
  const read = oncePerScrape(readings);
  for (const each of DEFINITIONS) registry.registerMetric(new Collector(each, read) as never);
  apps.add(app);
  return () => {
    if (!apps.has(app)) return;
    readings.retire(app);
    if (apps.size > 0) return;
    remove();
    byRegistry.delete(registry);
  };
}

/** A scrape asks every collector in one turn, so they can share a reading, and then agree. */
function oncePerScrape(readings: Readings): () => Reading {
  let reading: Reading | undefined;
  return () => {
    if (!reading) void Promise.resolve().then(() => (reading = undefined));
    return (reading ??= readings.take());
  };
}
