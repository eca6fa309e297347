import assert from 'node:assert/strict';
import { assertAsksFor, loaders, start } from './builds.mjs';

for (const load of loaders) {
  const { RetryModule, RetryService } = await load('nestjs-retryable');
  const { IdempotencyModule, MemoryIdempotencyStore } = await load('nestjs-retryable/idempotency');
  const { RetryTestingModule } = await load('nestjs-retryable/testing');
  const idempotency = IdempotencyModule.forRoot({
    store: new MemoryIdempotencyStore(),
    scope: 'shared',
  });
  const app = await start([RetryModule.forRoot(), idempotency, RetryTestingModule]);
  const flaky = ({ attempt }) => (attempt < 3 ? Promise.reject(new Error('down')) : attempt);
  assert.equal(await app.get(RetryService).execute(flaky), 3);
  await app.close();

  const { RetryOtelModule } = await load('nestjs-retryable/otel');
  await assertAsksFor('@opentelemetry/api', load, RetryOtelModule.forRoot());
  const { RetryPrometheusModule } = await load('nestjs-retryable/prometheus');
  await assertAsksFor('prom-client', load, RetryPrometheusModule.forRoot());
  const { RetryHealthModule } = await load('nestjs-retryable/terminus');
  await assertAsksFor('@nestjs/terminus', load, RetryHealthModule);
  const { DeferredRetryModule } = await load('nestjs-retryable/deferred');
  await assertAsksFor(
    'bullmq',
    load,
    DeferredRetryModule.forRoot({ queue: 'jobs', redis: { path: 'none.sock' } }),
  );
}
