import { Module, type DynamicModule } from '@nestjs/common';
import type { AsyncOptions } from '../nest/async-options.js';
import type { Binding } from '../nest/binding.js';
import { loadPeer } from '../settings/load-peer.js';
import { readOptions } from '../settings/read-options.js';
import { Setting } from '../settings/setting.js';
import { exporterModule } from '../telemetry/exporter-module.js';
import { collect, type PrometheusRegistry } from './collectors.js';

export interface RetryPrometheusOptions {
  /** A prom-client `Registry`, whose version is not checked. Default: prom-client's global `register`. */
  registry?: PrometheusRegistry;
}

export interface RetryPrometheusOptionsFactory {
  createRetryPrometheusOptions(): RetryPrometheusOptions | Promise<RetryPrometheusOptions>;
}

export type RetryPrometheusAsyncOptions = AsyncOptions<
  RetryPrometheusOptions,
  RetryPrometheusOptionsFactory
>;

/** Puts the app's metrics on a prom-client registry, where each scrape reads them. */
@Module({})
export class RetryPrometheusModule {
  static forRoot(options: RetryPrometheusOptions = {}): DynamicModule {
    return this.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync(options: RetryPrometheusAsyncOptions): DynamicModule {
    return exporterModule(RetryPrometheusModule, options, 'createRetryPrometheusOptions', start);
  }
}

async function start(app: Binding, options: unknown): Promise<() => void> {
  const owner = 'RetryPrometheusModule';
  const { registry } = readOptions<RetryPrometheusOptions>(options, new Setting(owner), {
    registry: (value, setting) =>
      typeof (value as PrometheusRegistry | null)?.registerMetric === 'function'
        ? (value as PrometheusRegistry)
        : setting.reject(value, "Use a Registry of prom-client, such as its 'register'."),
  });
  if (registry) return collect(app, registry);
  const { register } = await loadPeer(owner, 'prom-client', () => import('prom-client'), {
    least: '14.0.0',
    manifest: () => import('prom-client/package.json', { with: { type: 'json' } }),
  });
  return collect(app, register);
}
