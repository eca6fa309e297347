import { serve, settings, transaction } from './service.js';
import { Controller, HttpException, Module, Param, Post } from '@nestjs/common';
import { RetryContext, RetryModule } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';
import { post } from './post.js';

@Controller()
class Payments {
  /** A client may send it again, if it got no answer. */
  @Post('payments/:id/:outcome')
  async pay(@Param('id') id: string, @Param('outcome') outcome: string) {
    const isNew = await transaction(async (client) => {
      const insert = 'INSERT INTO payments VALUES ($1) ON CONFLICT DO NOTHING';
      if ((await client.query(insert, [id])).rowCount === 0) return false;
      if (settings.joins) await this.notifyPaid(id);
      if (outcome === 'declined') throw new HttpException('Declined', 402);
      return true;
    });
    if (isNew && !settings.joins) await this.notifyPaid(id);
  }

  @Deferred({ maxAttempts: 1000, backoff: 500 })
  async notifyPaid(id: string) {
    const { idempotencyKey } = RetryContext.current()!;
    const status = await post(settings.ordersSocket!, `/orders/${id}/paid`, idempotencyKey);
    // 410: it was done, by a process that died before it could store its answer.
    if (status !== 201 && status !== 410) throw new Error(`The order service said ${status}`);
  }
}

@Module({
  imports: [
    RetryModule.forRoot(),
    DeferredRetryModule.forRoot({ queue: 'payments', postgres: settings.databaseUrl, lease: '2s' }),
  ],
  controllers: [Payments],
})
class PaymentsModule {}

await serve(PaymentsModule);
