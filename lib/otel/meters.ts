import type { Attributes, Histogram, MeterProvider, Observable } from '@opentelemetry/api';
import { shared } from '../settings/shared.js';
import { DURATION_BOUNDS } from '../metrics/durations.js';
import type { Binding } from '../nest/binding.js';
import { METRIC_FAMILIES, perMethod, type MetricFamily } from '../telemetry/metric-families.js';
import { Readings } from '../telemetry/readings.js';

const PREFIX = 'nestjs_retryable.';

// OpenTelemetry has no histogram that is read on collection, and one that is written on every call
// would cost more than the call.
const CALL_TIME: MetricFamily = {
  name: 'call.time',
  type: 'counter',
  help: 'Time that ended calls took in all, waits included.',
  points: perMethod([({ duration }) => duration.sumMs / 1000]),
};

/** The counters and gauges of one meter provider. Apps that share it add up. */
export class Meters {
  readonly waits: Histogram;
  private readonly readings = new Readings();
  private readonly closed = new Set<Binding>();
  /** The gauges' series that were above zero when last read. */
  private readonly raised: [Observable, Attributes][] = [];

  static of(provider: MeterProvider): Meters {
    const byProvider = shared('otel', () => new WeakMap<MeterProvider, Meters>());
    if (!byProvider.has(provider)) byProvider.set(provider, new Meters(provider));
    return byProvider.get(provider)!;
  }

  private constructor(provider: MeterProvider) {
    const meter = provider.getMeter('nestjs-retryable');
    this.waits = meter.createHistogram(`${PREFIX}retry.wait`, {
      description: 'Waits that were set before a retry.',
      unit: 's',
      advice: { explicitBucketBoundaries: DURATION_BOUNDS.map((ms) => ms / 1000) },
    });
    const observables = new Map<Observable, MetricFamily>();
    for (const family of [...METRIC_FAMILIES, CALL_TIME]) {
      const create =
        family.type === 'counter' ? 'createObservableCounter' : 'createObservableGauge';
      const options = { description: family.help, unit: family === CALL_TIME ? 's' : '' };
      observables.set(meter[create](PREFIX + family.name, options), family);
    }
    meter.addBatchObservableCallback(
      (result) => {
        const reading = this.readings.take();
        this.retireClosed();
        // The SDK repeats the last value of a series that has gone, such as a released circuit's.
        // For one that is still there, the later observation wins.
        for (const [gauge, labels] of this.raised.splice(0)) result.observe(gauge, 0, labels);
        for (const [observable, family] of observables) {
          for (const { value, labels } of family.points(reading)) {
            // The SDK keeps 2,000 series an instrument, which idle methods must not use up.
            if (value > 0 || family.type === 'gauge') result.observe(observable, value, labels);
            if (value > 0 && family.type === 'gauge') this.raised.push([observable, labels]);
          }
        }
      },
      [...observables.keys()],
    );
  }

  add(app: Binding): void {
    this.retireClosed();
    this.readings.apps.add(app);
  }

  /** The app is read once more, as the SDK usually makes its last export after the app has closed. */
  remove(app: Binding): void {
    this.closed.add(app);
  }

  private retireClosed(): void {
    for (const app of this.closed) this.readings.retire(app);
    this.closed.clear();
  }
}
