// A worker, run as a process of its own on the built package. Its argument is JSON: the module's
// options, more options for @Deferred, and the order service's URL.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RetryContext, RetryModule } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';

const { module, ordersUrl, policy } = JSON.parse(process.argv[2]);

class Orders {
  async notify(what) {
    if (what === 'crash') process.kill(process.pid, 'SIGKILL');
    if (what === 'crash soon') await sleep(50).then(() => process.kill(process.pid, 'SIGKILL'));
    if (what === 'slow') return sleep(150);
    if (what === 'hang') await new Promise(() => {});
    if (what === 'busy') throw Object.assign(new Error('Busy'), { code: 'BUSY' });
    const response = await fetch(`${ordersUrl}/orders/${what}/paid`, {
      method: 'POST',
      headers: { 'Idempotency-Key': RetryContext.current().idempotencyKey },
    });
    await response.arrayBuffer();
    if (!response.ok) throw Object.assign(new Error('Not marked paid'), { response });
  }
}
const deferred = Deferred({
  backoff: (attempt, error) => (error.code === 'BUSY' ? '1h' : Math.min(50 * 2 ** attempt, 3000)),
  ...policy,
});
const notify = Object.getOwnPropertyDescriptor(Orders.prototype, 'notify');
deferred(Orders.prototype, 'notify', notify);
Object.defineProperty(Orders.prototype, 'notify', notify);

class WorkerModule {}
Module({
  imports: [RetryModule.forRoot(), DeferredRetryModule.forRoot(module)],
  providers: [Orders],
})(WorkerModule);
const app = await NestFactory.createApplicationContext(WorkerModule, {
  logger: false,
  abortOnError: false,
});

process.on('message', (request) => {
  if (request === 'close') return void app.close().then(() => process.channel.unref());
  globalThis.gc();
  process.send(process.memoryUsage().heapUsed);
});
process.on('disconnect', () => process.exit(1));
process.send('started');
