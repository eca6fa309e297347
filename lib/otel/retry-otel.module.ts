import { Module, type DynamicModule } from '@nestjs/common';
import type { MeterProvider } from '@opentelemetry/api';
import type { AsyncOptions } from '../nest/async-options.js';
import type { Binding } from '../nest/binding.js';
import { loadPeer, peerTooOld } from '../settings/load-peer.js';
import { readOptions } from '../settings/read-options.js';
import { Setting } from '../settings/setting.js';
import { exporterModule } from '../telemetry/exporter-module.js';
import { jobTracers } from '../telemetry/job-tracer.js';
import { jobSpans } from './job-spans.js';
import { Meters } from './meters.js';
import { attributesOf, SPAN_EVENT } from './span-events.js';

const API = '@opentelemetry/api';

/** OpenTelemetry's `MeterProvider`. */
export interface OtelMeterProvider {
  getMeter(name: string): unknown;
}

export interface RetryOtelOptions {
  /**
   * Default: the global provider, which must be set before the app is created. The SDK keeps 2,000 series
   * for each instrument, unless a view sets `aggregationCardinalityLimit`.
   */
  meterProvider?: OtelMeterProvider;
}

export interface RetryOtelOptionsFactory {
  createRetryOtelOptions(): RetryOtelOptions | Promise<RetryOtelOptions>;
}

export type RetryOtelAsyncOptions = AsyncOptions<RetryOtelOptions, RetryOtelOptionsFactory>;

/**
 * Reports the app's metrics to OpenTelemetry, adds an event to the active span for each retry, and
 * gives each attempt of a deferred job a span.
 */
@Module({})
export class RetryOtelModule {
  static forRoot(options: RetryOtelOptions = {}): DynamicModule {
    return this.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync(options: RetryOtelAsyncOptions): DynamicModule {
    return exporterModule(RetryOtelModule, options, 'createRetryOtelOptions', start);
  }
}

async function start(app: Binding, options: unknown): Promise<() => void> {
  const owner = 'RetryOtelModule';
  const { meterProvider } = readOptions<{ meterProvider: MeterProvider }>(
    options,
    new Setting(owner),
    {
      meterProvider: (value, setting) =>
        typeof (value as MeterProvider | null)?.getMeter === 'function'
          ? (value as MeterProvider)
          : setting.reject(value, 'Use a MeterProvider.'),
    },
  );
  const api = await loadPeer(owner, API, () => import('@opentelemetry/api'));
  const { metrics, trace } = api;
  // The API exports neither its version nor its package.json. Metrics came with 1.3.0.
  if (!metrics) throw peerTooOld(owner, API, '1.3.0', 'an older one, without metrics');
  const meters = Meters.of(meterProvider ?? metrics.getMeterProvider());
  meters.add(app);
  jobTracers.set(app.runtime, jobSpans(api));

  const stopListening = app.runtime.events.listen((event) => {
    if (event.type !== 'retry' && event.type !== 'hedge') return;
    if (event.type === 'retry') meters.waits.record(event.waitMs / 1000, { method: event.method });
    const span = trace.getActiveSpan();
    if (span?.isRecording()) span.addEvent(SPAN_EVENT, attributesOf(event));
  });
  return () => {
    stopListening();
    meters.remove(app);
  };
}
