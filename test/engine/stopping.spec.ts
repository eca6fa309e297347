import { Injectable, Logger } from '@nestjs/common';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { CircuitOpenError, Retryable, RetryContext, type RetryableOptions } from 'nestjs-retryable';
import { failureOf } from '../classify/loopback.js';
import { boot } from '../support/apps.js';
import { broken } from '../support/entry-points.js';
import { never, settle, useFakeTime } from '../support/fake-time.js';

Logger.overrideLogger(false);

it.each([{}, { fallback: () => 'saved' }])(
  'stops once, with the real error, when a listener aborts the call on that news, under %p',
  async (options) => {
    const { retry, metrics } = await boot();
    const user = new AbortController();
    const stops: string[] = [];
    metrics.events$.subscribe((event) => {
      if (event.type === 'stopped' && stops.push(event.reason)) user.abort('gone');
    });
    const work = broken();
    const error = await failureOf(
      retry.execute(work, { ...options, backoff: 0, signal: user.signal }),
    );
    expect([error, stops]).toEqual([work.error, ['exhausted']]);
    expect(metrics.get('execute')).toMatchObject({ failures: 1, inFlight: 0 });
  },
);

describe.each<RetryableOptions>([
  { maxAttempts: 1 },
  { backoff: 0 },
  { backoff: 1 },
  { backoff: 1, attemptTimeout: '1m', circuitBreaker: true, onRetry() {} },
])("an error's stack, under %j", (options) => {
  it.each([
    ['at once', false],
    ['after some I/O', true],
  ])('has the callers when the method throws %s', async (_, waits) => {
    @Injectable()
    class Stock {
      @Retryable(options)
      async reserve() {
        if (waits) await nextTurn();
        throw new Error('here');
      }
    }
    const stock = (await boot({ providers: [Stock] })).app.get(Stock);
    async function checkout() {
      await stock.reserve();
    }
    expect((await failureOf(checkout())).stack).toMatch(/at (async )?checkout/);
  });
});

it.each([
  ['as it is', (error: unknown) => error],
  ['as a cause', (cause: unknown) => new Error('No token', { cause })],
])('a refusal that arrives through a shared promise, %s, is not retried', async (_, wrap) => {
  const { retry, metrics } = await boot({}, { policies: { tokens: { dependency: 'auth' } } });
  retry.forceOpen('auth');
  const token = RetryContext.detached(() => retry.execute(() => 'token', 'tokens'));
  await expect(token).rejects.toThrow(CircuitOpenError);
  const work = () => token.catch((error) => Promise.reject(wrap(error)));
  await failureOf(retry.execute(work, { backoff: 0 }));
  expect(metrics.get('execute')).toMatchObject({ attempts: 1, stopped: { retryNotAllowed: 1 } });
});

describe('on fake time', () => {
  useFakeTime();

  it("an optional call's retries raise no flag when the attempt around it times out", async () => {
    const { retry, metrics } = await boot({}, { defaults: { backoff: 1 } });
    const inner = () =>
      retry.execute(({ attempt }) => (attempt === 1 ? Promise.reject('down') : never()));
    const optional = () => retry.execute(inner, { fallback: () => [] });
    await settle(retry.execute(optional, { name: 'outer', attemptTimeout: 40 }));
    expect(metrics.get('outer').attempts).toBe(3);
  });
});
