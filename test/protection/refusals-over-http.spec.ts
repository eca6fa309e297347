import { Controller, Get, Injectable } from '@nestjs/common';
import { Retryable, RetryService, type RetryableOptions } from 'nestjs-retryable';
import { platforms, serve } from '../instrument/http-server/http-app.js';
import { broken } from '../support/entry-points.js';
import { never } from '../support/fake-time.js';

type Work = () => unknown;

describe.each(platforms)('a refusal reaches an HTTP caller on %s', (platform) => {
  it.each<[string, RetryableOptions, Work, boolean]>([
    ['an open circuit', { circuitBreaker: { minimumCalls: 1, openFor: '10m' } }, broken(), true],
    ['a rate limit', { rateLimit: { limit: 1, per: '10m' } }, () => 'ok', true],
    ['a full bulkhead', { bulkhead: { maxConcurrent: 1 } }, never, false],
  ])('from %s, as a flagged 503', async (_, options, earlier, knowsWhen) => {
    @Injectable()
    class Orders {
      @Retryable({ maxAttempts: 1, dependency: 'secret-host', ...options })
      async find() {
        return 'ok';
      }
    }
    @Controller()
    class OrdersController {
      constructor(private readonly orders: Orders) {}

      @Get()
      find() {
        return this.orders.find();
      }
    }
    const { app, url } = await serve({
      platform,
      controllers: [OrdersController],
      providers: [Orders],
    });
    app
      .get(RetryService)
      .execute(earlier, { maxAttempts: 1, dependency: 'secret-host' })
      .catch(() => {});

    const response = await fetch(url);
    expect(response.status).toBe(503);
    expect(response.headers.get('retry-not-allowed')).toBe('true');
    // Up to 600 seconds, less however long the request took.
    expect(response.headers.get('retry-after')).toEqual(
      knowsWhen ? expect.stringMatching(/^(600|5\d\d)$/) : null,
    );
    expect(await response.text()).not.toContain('secret-host');
  });
});
