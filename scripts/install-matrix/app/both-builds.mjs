// An app on one build, with a library inside it that was compiled against the other.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { NestFactory } from '@nestjs/core';
import * as esm from 'nestjs-retryable';

const cjs = createRequire(import.meta.url)('nestjs-retryable');
assert.notEqual(esm.Retryable, cjs.Retryable);

for (const [host, guest] of [
  [esm, cjs],
  [cjs, esm],
]) {
  const attempts = [];
  class Library {
    async call() {
      attempts.push(host.RetryContext.current().attempt);
      throw new Error('down');
    }
  }
  const descriptor = Object.getOwnPropertyDescriptor(Library.prototype, 'call');
  guest.Retryable('library')(Library.prototype, 'call', descriptor);
  Object.defineProperty(Library.prototype, 'call', descriptor);
  const policies = { library: { maxAttempts: 4, backoff: guest.Backoff.fixed(1) } };
  const app = await NestFactory.createApplicationContext(
    {
      module: class App {},
      imports: [host.RetryModule.forRoot({ policies })],
      providers: [Library],
    },
    { logger: false, abortOnError: false },
  );
  const retry = app.get(host.RetryService);
  const call = () => app.get(Library).call();

  await assert.rejects(retry.execute(call), /down/);
  assert.deepEqual(attempts, [1, 2, 3, 4]);
  assert.equal(app.get(host.RetryMetricsService).get('Library.call').attempts, 4);
  retry.forceOpen('Library.call');
  await assert.rejects(call(), (error) => error instanceof guest.CircuitOpenError);
  await app.close();
}
