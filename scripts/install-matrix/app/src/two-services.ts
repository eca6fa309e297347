import { strict as assert } from 'node:assert';
import { test, type TestContext } from 'node:test';
import { Controller, Get, Headers, Injectable, ServiceUnavailableException } from '@nestjs/common';
import { Retryable, RetryMetricsService, RetryModule } from 'nestjs-retryable';
import { serve } from './serve.js';

/** A shop that calls a stock service, whose own database call fails `failures` times. */
async function start(t: TestContext, failures: number) {
  const deadlines: number[] = [];
  let queries = 0;

  @Controller()
  class Stock {
    @Get()
    @Retryable({ backoff: 1 })
    async level(@Headers('retry-deadline-ms') deadline: string) {
      deadlines.push(Number(deadline));
      if (++queries <= failures) throw new ServiceUnavailableException();
      return { level: 7 };
    }
  }
  const stock = await serve(t, { imports: [RetryModule.forRoot()], controllers: [Stock] });

  @Injectable()
  class Shop {
    @Retryable({ backoff: 1, attemptTimeout: '60s' })
    async level(): Promise<unknown> {
      const response = await fetch(stock.url);
      if (!response.ok) throw new Error('No level');
      return response.json();
    }
  }
  const { app } = await serve(t, { imports: [RetryModule.forRoot()], providers: [Shop] });
  const counts = () => ({
    shop: app.get(RetryMetricsService).get('Shop.level').attempts,
    stock: stock.app.get(RetryMetricsService).get('Stock.level').attempts,
    queries,
  });
  return { shop: app.get(Shop), counts, deadlines };
}

void test('the inner service retries, under the deadline of the outer', async (t) => {
  const { shop, counts, deadlines } = await start(t, 2);
  assert.deepEqual(await shop.level(), { level: 7 });
  assert.deepEqual(counts(), { shop: 1, stock: 3, queries: 3 });
  assert.ok(deadlines.every((ms) => ms > 0 && ms < 60_000));
});

void test('an outage costs three queries, not nine', async (t) => {
  const { shop, counts } = await start(t, Infinity);
  await assert.rejects(shop.level(), /No level/);
  assert.deepEqual(counts(), { shop: 1, stock: 3, queries: 3 });
});
