import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { RetryContext } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';
import { start } from './app.mjs';
import { backend } from './given.mjs';

/** Runs a job that fails once, in an app that also has `imports`. Resolves to the app. */
export async function assertJobIsRetried(t, imports = []) {
  const runs = [];
  const events = new EventEmitter();
  class Mailer {
    async send(to) {
      if (runs.push([to, RetryContext.current().attempt]) === 1) throw new Error('down');
      events.emit('sent');
    }
  }
  const descriptor = Object.getOwnPropertyDescriptor(Mailer.prototype, 'send');
  Deferred({ name: 'mail', backoff: 10 })(Mailer.prototype, 'send', descriptor);
  Object.defineProperty(Mailer.prototype, 'send', descriptor);

  const queue = DeferredRetryModule.forRoot({ queue: randomUUID(), ...backend });
  const app = await start(t, [queue, ...imports], [Mailer]);
  // Well within a lease, so that a job which is stuck until its lease ends does not pass.
  const sent = once(events, 'sent', { signal: AbortSignal.timeout(20_000) });
  await Promise.all([app.get(Mailer).send('ada'), sent]);
  assert.deepEqual(runs, [
    ['ada', 1],
    ['ada', 2],
  ]);
  return app;
}
