import { strict as assert } from 'node:assert';
import { test } from 'node:test';
import { Controller, Get } from '@nestjs/common';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { metrics } from '@opentelemetry/api';
import { RetryModule, RetryService } from 'nestjs-retryable';
import { RetryOtelModule } from 'nestjs-retryable/otel';
import { RetryPrometheusModule } from 'nestjs-retryable/prometheus';
import { RetryHealthIndicator, RetryHealthModule } from 'nestjs-retryable/terminus';
import { register } from 'prom-client';
import { serve } from './serve.js';

@Controller()
class Health {
  constructor(
    private readonly health: HealthCheckService,
    private readonly retries: RetryHealthIndicator,
  ) {}

  @Get()
  check() {
    return this.health.check([() => this.retries.breakers('breakers')]);
  }
}

void test('a scrape and a health route follow the calls, without BullMQ', async (t) => {
  const { app, url } = await serve(t, {
    imports: [
      RetryModule.forRoot(),
      RetryPrometheusModule.forRoot({ registry: register }),
      RetryOtelModule.forRoot({ meterProvider: metrics.getMeterProvider() }),
      TerminusModule,
      RetryHealthModule,
    ],
    controllers: [Health],
  });
  const retry = app.get(RetryService);
  await assert.rejects(
    retry.execute(() => Promise.reject(new Error()), { name: 'sync', backoff: 1 }),
  );
  assert.match(await register.metrics(), /^nestjs_retryable_attempts_total{method="sync"} 3$/m);

  assert.equal((await fetch(url)).status, 200);
  retry.forceOpen('sync');
  assert.equal((await fetch(url)).status, 503);
});
