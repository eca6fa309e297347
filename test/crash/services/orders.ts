import { serve, settings, transaction } from './service.js';
import { Controller, Module, Param, Post } from '@nestjs/common';
import { RetryModule } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import pg from 'pg';

@Controller()
class Orders {
  @Post('orders/:id/paid')
  @Idempotent({ transactional: settings.joins })
  async markPaid(@Param('id') id: string) {
    await transaction(async (client) => {
      await client.query('INSERT INTO order_updates VALUES ($1)', [id]);
      return true;
    });
  }
}

const store = new PostgresIdempotencyStore(new pg.Pool({ connectionString: settings.databaseUrl }));

@Module({
  imports: [
    RetryModule.forRoot(),
    IdempotencyModule.forRoot({ store, scope: 'shared', lease: '2s', storeTimeout: '25s' }),
  ],
  controllers: [Orders],
})
class OrdersModule {}

await serve(OrdersModule);
