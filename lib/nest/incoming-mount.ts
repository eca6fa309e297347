import { Inject, Injectable, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import type { TimeLimit } from '../context/time-limit.js';
import { HTTP_SERVERS } from '../instrument/instruments.js';
import { install } from '../instrument/registry.js';
import { Setting } from '../settings/setting.js';
import { settingsOf } from '../wire/options.js';
import type { Binding } from './binding.js';
import { RetryErrorFilter } from './retry-error.filter.js';
import { APP_BINDING } from './tokens.js';

/** Puts each incoming request in a scope of its own. */
@Injectable()
export class IncomingMount implements OnModuleInit, OnApplicationShutdown {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(HttpAdapterHost) private readonly host: HttpAdapterHost,
    @Inject(ApplicationConfig) config: ApplicationConfig | undefined,
  ) {
    // An application context has no config before Nest 10.1.3. This comes before the app's own
    // filters, which makes it the last resort.
    config?.addGlobalFilter(Object.assign(new RetryErrorFilter(), { httpAdapterHost: host }));
  }

  onModuleInit(): void {
    const adapter = this.host.httpAdapter;
    if (!adapter) return;
    const { runtime } = this.app;
    const server = HTTP_SERVERS.find(({ name }) => name === adapter.getType());
    if (server) return install(runtime, server, { app: adapter.getInstance(), runtime });
    if (settingsOf(runtime).mount === 'interceptor') return;
    new Setting('RetryModule.forRoot', 'propagation.mount').reject(
      'middleware',
      `That needs Express or Fastify. On ${adapter.getType()}, use 'interceptor'.`,
    );
  }

  /** The servers have closed. The deadline of a request that was never answered must not hold the process. */
  onApplicationShutdown(): void {
    const { alarms } = this.app.runtime;
    for (const alarm of alarms.list()) {
      const { origin } = alarm as Partial<TimeLimit>;
      if (origin === 'caller' || origin === 'service') alarms.clear(alarm);
    }
  }
}
