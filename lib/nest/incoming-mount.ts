import { Inject, Injectable, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import type { TimeLimit } from '../context/time-limit.js';
import { openRequest } from '../instrument/http-server/http-request.js';
import { mountOn, type OpenScope } from '../instrument/http-server/servers.js';
import { settingsOf } from '../wire/options.js';
import { Setting } from '../settings/setting.js';
import type { Binding } from './binding.js';
import { bindToRoutes } from './interceptor-reach.js';
import { RetryContextInterceptor } from './retry-context.interceptor.js';
import { RetryErrorFilter } from './retry-error.filter.js';
import { APP_BINDING } from './tokens.js';

/** Puts each incoming request in a scope of its own. */
@Injectable()
export class IncomingMount implements OnModuleInit, OnApplicationShutdown {
  private shutDown = false;

  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(HttpAdapterHost) private readonly host: HttpAdapterHost,
    @Inject(ApplicationConfig) config: ApplicationConfig | undefined,
    @Inject(RetryContextInterceptor) interceptor: RetryContextInterceptor,
  ) {
    // An application context has none before Nest 10.1.3.
    if (!config) return;
    // APP_INTERCEPTOR cannot depend on an async option. This also comes before the app's own
    // enhancers, which makes the interceptor the outermost and the filter the last resort.
    if (settingsOf(app.runtime).mount === 'interceptor') bindToRoutes(config, interceptor);
    config.addGlobalFilter(Object.assign(new RetryErrorFilter(), { httpAdapterHost: host }));
  }

  onModuleInit(): void {
    const adapter = this.host.httpAdapter;
    if (!adapter) return;
    const { runtime } = this.app;
    const settings = settingsOf(runtime);
    // An Express instance that was passed in can go on to serve another app.
    const open: OpenScope = (request, response) =>
      this.shutDown ? undefined : openRequest(runtime, settings, request, response);
    if (mountOn(adapter.getType(), adapter.getInstance(), open)) return;
    if (settings.mount === 'interceptor') return;
    new Setting('RetryModule.forRoot', 'propagation.mount').reject(
      settings.mount,
      `That needs Express or Fastify. On ${adapter.getType()}, use 'interceptor'.`,
    );
  }

  /** The servers have closed. The deadline of a request that was never answered must not hold the process. */
  onApplicationShutdown(): void {
    this.shutDown = true;
    const { alarms } = this.app.runtime;
    for (const alarm of alarms.list()) {
      const { origin } = alarm as Partial<TimeLimit>;
      if (origin === 'caller' || origin === 'service') alarms.clear(alarm);
    }
  }
}
