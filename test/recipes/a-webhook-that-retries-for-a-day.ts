import { Injectable, Module } from '@nestjs/common';
import { Backoff, RetryContext } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';

@Injectable()
export class Webhooks {
  @Deferred({
    maxAttempts: Infinity,
    totalTimeout: '24h',
    attemptTimeout: '15s',
    backoff: Backoff.exponential('5s', { max: '1h' }),
    retryOn: () => true, // Receivers mend their 404s and certificates too.
    neverRetryOn: 410,
  })
  async deliver(url: string, event: object): Promise<void> {
    const id = RetryContext.current()!.idempotencyKey;
    const response = await fetch(url, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'webhook-id': id },
      body: JSON.stringify(event),
      redirect: 'manual',
    });
    await response.body?.cancel();
    if (!response.ok) throw new Error(`The receiver answered ${response.status}`);
  }
}

@Module({
  imports: [DeferredRetryModule.forRoot({ queue: 'shop', redis: process.env.REDIS_URL })],
  providers: [Webhooks],
  exports: [Webhooks],
})
export class WebhooksModule {}
