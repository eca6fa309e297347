import { Controller, Module, type INestApplication } from '@nestjs/common';
import { EventPattern, Payload, Transport } from '@nestjs/microservices';
import { Retryable } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { Pool } from 'pg';
import { DataSource } from 'typeorm';

@Controller()
export class Ledger {
  constructor(private readonly db: DataSource) {}

  @EventPattern('order.paid')
  @Idempotent({ key: ({ orderId }) => orderId, transactional: true })
  @Retryable({ circuitBreaker: true })
  async paid(@Payload() { orderId, cents }: { orderId: string; cents: number }): Promise<void> {
    await this.db.transaction((manager) =>
      joinTransaction(manager, () => manager.insert('entry', { orderId, cents })),
    );
  }
}

const pool = new Pool({ connectionString: process.env.DATABASE_URL }).on('error', console.warn);

@Module({
  imports: [
    IdempotencyModule.forRoot({
      store: new PostgresIdempotencyStore(pool),
      scope: (request) => request.user.id, // Required, but used only by routes.
    }),
  ],
  controllers: [Ledger],
})
export class LedgerModule {
  async onApplicationShutdown() {
    await pool.end();
  }
}

// In main.ts, before app.listen().
export async function consume(app: INestApplication): Promise<void> {
  const options = {
    urls: [process.env.AMQP_URL!],
    queue: 'ledger',
    noAck: false,
    prefetchCount: 20,
  };
  app.enableShutdownHooks().connectMicroservice({ transport: Transport.RMQ, options });
  await app.startAllMicroservices();
}
