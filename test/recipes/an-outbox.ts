import { Injectable, Module } from '@nestjs/common';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { DataSource } from 'typeorm';

@Injectable()
export class Orders {
  constructor(private readonly db: DataSource) {}

  async place(id: string, sku: string): Promise<void> {
    await this.db.transaction((manager) =>
      joinTransaction(manager, async () => {
        await manager.insert('order', { id, sku });
        await this.ship(id, sku);
      }),
    );
  }

  @Deferred({ attemptTimeout: '10s' })
  async ship(orderId: string, sku: string): Promise<void> {
    const response = await fetch(`${process.env.WAREHOUSE_URL}/shipments`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'idempotency-key': orderId },
      body: JSON.stringify({ orderId, sku }),
    });
    if (!response.ok) throw new Error('Not shipped');
  }
}

@Module({
  imports: [DeferredRetryModule.forRoot({ queue: 'shop', postgres: process.env.DATABASE_URL })],
  providers: [Orders],
  exports: [Orders],
})
export class OrdersModule {}
