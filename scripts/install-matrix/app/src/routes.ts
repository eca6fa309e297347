import { strict as assert } from 'node:assert';
import { test } from 'node:test';
import { Controller, Get, Post } from '@nestjs/common';
import { Retryable, RetryModule, RetryService } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { serve } from './serve.js';

void test('a timeout is 504, and a refusal 503', async (t) => {
  @Controller()
  class Slow {
    @Get()
    @Retryable({ maxAttempts: 2, backoff: 1, attemptTimeout: 10 })
    hang(): Promise<never> {
      return new Promise(() => {});
    }
  }
  const { app, url } = await serve(t, { imports: [RetryModule.forRoot()], controllers: [Slow] });
  const answer = async () => {
    const { status, headers } = await fetch(url);
    return [status, headers.get('retry-not-allowed')];
  };
  assert.deepEqual(await answer(), [504, 'true']);
  app.get(RetryService).forceOpen('Slow.hang');
  assert.deepEqual(await answer(), [503, 'true']);
});

void test('an @Idempotent route runs once for each key', async (t) => {
  let orders = 0;
  @Controller()
  class Orders {
    @Post()
    @Idempotent()
    async create() {
      return { order: ++orders };
    }
  }
  const idempotency = IdempotencyModule.forRoot({
    store: new MemoryIdempotencyStore(),
    scope: 'shared',
  });
  const { url } = await serve(t, {
    imports: [RetryModule.forRoot(), idempotency],
    controllers: [Orders],
  });
  const post = async (key: string) => {
    const response = await fetch(url, { method: 'POST', headers: { 'Idempotency-Key': key } });
    return [response.status, await response.json(), response.headers.get('idempotent-replayed')];
  };
  assert.deepEqual(await post('a'), [201, { order: 1 }, null]);
  assert.deepEqual(await post('a'), [201, { order: 1 }, 'true']);
  assert.deepEqual(await post('b'), [201, { order: 2 }, null]);
});

void test('joinTransaction loads with no database client, and refuses what is none', () =>
  assert.rejects(
    joinTransaction({}, () => {}),
    /not that of a known client/,
  ));
