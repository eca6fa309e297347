import { settings, transaction } from './service.js';
import { once } from 'node:events';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, Payload, type RmqContext } from '@nestjs/microservices';
import { Retryable, RetryModule } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import pg from 'pg';

@Controller()
class Ledger {
  @EventPattern('order')
  @Idempotent({ key: ({ id }) => id, transactional: true })
  @Retryable({ circuitBreaker: { openFor: '1s' }, fallback: 'reject' })
  async enter(@Payload() { id }: { id: number }, @Ctx() context: RmqContext) {
    const response = await fetch(settings.ratesUrl!);
    await response.text();
    if (!response.ok) throw new Error('No exchange rate');
    await transaction(async (client) => {
      await client.query('INSERT INTO entries VALUES ($1)', [id]);
      return true;
    });
    context.getChannelRef().ack(context.getMessage());
  }

  reject(_error: unknown, _order: unknown, context: RmqContext) {
    context.getChannelRef().nack(context.getMessage(), false, false);
  }
}

const store = new PostgresIdempotencyStore(new pg.Pool({ connectionString: settings.databaseUrl }));

@Module({
  imports: [
    RetryModule.forRoot(),
    IdempotencyModule.forRoot({ store, scope: 'shared', lease: '2s' }),
  ],
  controllers: [Ledger],
})
class LedgerModule {}

process.on('disconnect', () => process.exit(1));
await once(process, 'message');
const app = await NestFactory.createMicroservice(LedgerModule, {
  ...settings.server,
  logger: false,
});
await app.listen();
process.send!('listening');
