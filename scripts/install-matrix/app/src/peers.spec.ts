import { Test } from '@nestjs/testing';
import { RetryModule } from 'nestjs-retryable';
import { DeferredRetryModule } from 'nestjs-retryable/deferred';
import { RetryPrometheusModule } from 'nestjs-retryable/prometheus';

// A test runner has its own module loader, through which the peers and their versions must be found.

it('loads a peer', async () => {
  const imports = [RetryModule.forRoot(), RetryPrometheusModule.forRoot()];
  const app = await Test.createTestingModule({ imports }).compile();
  const { register } = await import('prom-client');
  expect(register.getSingleMetric('nestjs_retryable_attempts_total')).toBeDefined();
  await app.close();
});

it('refuses a peer that is too old', async () => {
  const queue = DeferredRetryModule.forRoot({ queue: 'jobs', redis: { path: 'none.sock' } });
  const start = async () => {
    await Test.createTestingModule({ imports: [RetryModule.forRoot(), queue] }).compile();
  };
  await expect(start()).rejects.toThrow(/needs bullmq .+ but found 4\./);
});
