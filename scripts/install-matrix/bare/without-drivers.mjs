import { assertAsksFor, loaders } from './builds.mjs';

// Should a driver be there after all, it finds only a socket that does not exist in this folder.
const backends = {
  ioredis: { redis: { path: 'none.sock' } },
  pg: { postgres: { host: process.cwd() } },
};

for (const load of loaders) {
  const { DeferredRetryModule } = await load('nestjs-retryable/deferred');
  for (const [driver, backend] of Object.entries(backends)) {
    await assertAsksFor(driver, load, DeferredRetryModule.forRoot({ queue: 'jobs', ...backend }));
  }
}
