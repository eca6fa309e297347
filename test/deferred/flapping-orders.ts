import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Param, Post } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RetryModule } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';

/** An order service that is down for one second in four, and otherwise loses a tenth of its replies. */
export async function startFlappingOrders(random: () => number) {
  const timesPaid = new Map<string, number>();
  const seen = { requests: 0, whileDown: 0, lostReplies: 0 };

  @Controller('orders')
  class OrdersController {
    @Post(':id/paid')
    @Idempotent()
    async markPaid(@Param('id') id: string) {
      timesPaid.set(id, (timesPaid.get(id) ?? 0) + 1);
      await sleep(20);
    }
  }

  const store = new MemoryIdempotencyStore();
  const module = await Test.createTestingModule({
    imports: [RetryModule.forRoot(), IdempotencyModule.forRoot({ store, scope: 'shared' })],
    controllers: [OrdersController],
  }).compile();
  const app = module.createNestApplication({ logger: false, forceCloseConnections: true });
  app.use((request, response, next) => {
    seen.requests++;
    if (Date.now() % 4000 < 1000) {
      seen.whileDown++;
      return random() < 0.5 ? request.socket.destroy() : response.sendStatus(503);
    }
    if (random() < 0.1) {
      seen.lostReplies++;
      response.end = () => request.socket.destroy();
    }
    return next();
  });
  await app.listen(0, '127.0.0.1');
  return { url: await app.getUrl(), timesPaid, seen, close: () => app.close() };
}
