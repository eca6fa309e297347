import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeferredRetryModule } from 'nestjs-retryable/deferred';
import { RetryOtelModule } from 'nestjs-retryable/otel';
import { RetryPrometheusModule } from 'nestjs-retryable/prometheus';
import { RetryHealthModule } from 'nestjs-retryable/terminus';
import { start } from './app.mjs';
import { refusals } from './given.mjs';

// Should a queue start after all, it finds only a socket that does not exist in this folder.
const modules = {
  otel: () => RetryOtelModule.forRoot(),
  prometheus: () => RetryPrometheusModule.forRoot(),
  terminus: () => RetryHealthModule,
  redis: () => DeferredRetryModule.forRoot({ queue: 'jobs', redis: { path: 'none.sock' } }),
  postgres: () => DeferredRetryModule.forRoot({ queue: 'jobs', postgres: { host: process.cwd() } }),
};

for (const [name, pattern] of Object.entries(refusals)) {
  void test(`${name} stops the app at start-up`, (t) =>
    assert.rejects(start(t, [modules[name]()]), {
      name: 'RetryConfigError',
      message: new RegExp(pattern),
    }));
}
