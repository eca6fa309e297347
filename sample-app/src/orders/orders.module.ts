import { Module } from '@nestjs/common';
import { IdempotencyModule, MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { OrdersController } from './orders.controller.js';

@Module({
  imports: [
    // A service that restarts, or has replicas, takes the Redis or the PostgreSQL store.
    IdempotencyModule.forRoot({ store: new MemoryIdempotencyStore(), scope: 'shared' }),
  ],
  controllers: [OrdersController],
})
export class OrdersModule {}
