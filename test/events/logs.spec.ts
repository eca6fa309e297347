import { AsyncLocalStorage } from 'node:async_hooks';
import timers from 'node:timers';
import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { boot } from '../support/apps.js';
import { broken, failing, httpError } from '../support/entry-points.js';
import { advance, settle, useFakeTime, watch } from '../support/fake-time.js';
import { SECRET, secretError } from './secrets.js';

useFakeTime();

async function start() {
  const booted = await boot();
  const lines: string[] = [];
  const times: number[] = [];
  const write = (level: string) => (text: string, context: string) => {
    if (context !== 'Retryable') return;
    lines.push(`${level} ${text}`);
    times.push(performance.now());
  };
  Logger.overrideLogger({ log: write('log'), warn: write('warn'), error: write('error') });
  return { ...booted, lines, times };
}

/** How many events of a kind the lines show or account for. */
function accountedFor(lines: string[], shown: string, kind: string) {
  const counts = lines.map((line) =>
    line.includes(shown)
      ? Number(/the latest of (\d+)/.exec(line)?.[1] ?? 1)
      : Number(new RegExp(`${kind}: (\\d+)`).exec(line)?.[1] ?? 0),
  );
  return counts.reduce((sum, count) => sum + count, 0);
}

it('tells the story of a call', async () => {
  const { retry, lines } = await start();
  const reset = Object.assign(new Error(), { code: 'ECONNRESET' });
  await settle(retry.execute(failing(httpError(503)), { name: 'price', backoff: 250 }));
  await settle(
    retry.execute(broken(reset), { name: 'stock', maxAttempts: 2, backoff: 0, fallback: () => 0 }),
  );
  expect(lines).toEqual([
    'log price failed on attempt 1 with Error 503; retrying in 250 ms',
    'log price succeeded after 2 attempts',
    'log stock failed on attempt 1 with Error ECONNRESET; retrying in 0 ms',
    'warn stock gave up after 2 attempts: no attempts are left (Error ECONNRESET); its fallback runs. See nestjs-retryable/docs/why-not-retried.md#exhausted',
  ]);
});

it('says nothing of a success or a 404', async () => {
  const { retry, lines } = await start();
  await retry.execute(() => 'ok');
  await settle(retry.execute(broken(httpError(404))));
  expect(lines).toEqual([]);
});

it('reports circuits, budgets and faulty options', async () => {
  const { retry, lines } = await start();
  const breaker = { name: 'orders', maxAttempts: 1, circuitBreaker: { minimumCalls: 1 } };
  await settle(retry.execute(broken(), breaker));
  await settle(retry.execute(broken(), breaker));
  await advance(5000);
  await retry.execute(() => 'ok', breaker);
  await settle(retry.execute(broken(), { name: 'stock', backoff: 0, budget: { burst: 1 } }));
  await settle(
    retry.execute(failing(new Error()), { name: 'tax', onRetry: broken(new TypeError()) }),
  );
  expect(lines).toEqual(
    expect.arrayContaining([
      'warn The circuit of orders is open: calls are refused',
      'warn orders was not run: the circuit is open (CircuitOpenError). See nestjs-retryable/docs/why-not-retried.md#circuitopen',
      'log The circuit of orders is closed: calls go through',
      'warn The retry budget of stock is spent: retries wait or give up',
      'warn tax has a faulty onRetry function, which failed with TypeError',
    ]),
  );
});

it.each([
  ['one method', () => ({ name: 'price' })],
  ['many methods', (i: number) => ({ name: `method${i % 900}` })],
  [
    'a dependency per host',
    (i: number) => ({ dependency: () => `host${i}`, circuitBreaker: { minimumCalls: 2 } }),
  ],
])('writes a few lines a second in an outage over %s, and loses no count', async (_, optionsOf) => {
  const { app, retry, metrics, lines, times } = await start();
  const events = { retry: 0, stopped: 0, breaker: 0 } as Record<string, number>;
  metrics.events$.subscribe(({ type }) => events[type]++);
  const work = broken();
  for (let i = 0; i < 6000; i++) {
    watch(retry.execute(work, { ...optionsOf(i), backoff: 100, maxAttempts: 2 }));
    if (i % 100 === 99) await advance(100);
  }
  await advance(1000);
  await app.close();

  expect(times.filter((time) => time < 5000).length).toBeLessThanOrEqual(15);
  expect(lines.length).toBeLessThanOrEqual(48);
  expect(events.stopped).toBe(6000);
  expect(accountedFor(lines, 'retrying in', 'retries')).toBe(events.retry);
  expect(accountedFor(lines, 'gave up', 'stopped calls')).toBe(events.stopped);
  expect(accountedFor(lines, 'The circuit of', 'circuit changes')).toBe(events.breaker);
});

describe('when nothing more happens', () => {
  async function holdLinesBack() {
    const setTimer = jest.spyOn(timers, 'setTimeout');
    const started = await start();
    const request = new AsyncLocalStorage<string>();
    const call = () => started.retry.execute(broken(), { maxAttempts: 1 }).catch(() => {});
    for (let i = 0; i < 10; i++) await request.run('a request', call);
    expect(setTimer).toHaveBeenCalledTimes(1);
    const ring = () => request.run('a request', setTimer.mock.calls[0][0]);
    return { ...started, request, ring, timer: setTimer.mock.results[0].value as NodeJS.Timeout };
  }

  it('sums up by a timer that does not keep the process alive', async () => {
    const { lines, ring, timer } = await holdLinesBack();
    expect([timer.hasRef(), jest.getTimerCount(), lines.length]).toEqual([false, 0, 3]);
    ring();
    expect(lines.slice(3)).toEqual([
      'warn execute gave up after 1 attempt: no attempts are left (Error) [the latest of 7 not shown in the last 5 s]. See nestjs-retryable/docs/why-not-retried.md#exhausted',
    ]);
  });

  it("sums up outside any request's context, and survives a logger that throws", async () => {
    const { request, ring } = await holdLinesBack();
    const seen: unknown[] = [];
    const warn = () => {
      seen.push(request.getStore());
      throw new Error('The disk is full');
    };
    Logger.overrideLogger({ log() {}, error() {}, warn });
    ring();
    expect(seen).toEqual([undefined]);
  });
});

it("gives a safety rule's advice once for each method, however many there are", async () => {
  const { app, retry, lines } = await start();
  const names = Array.from({ length: 40 }, (_, i) => `<${i}>`);
  const deadlock = Object.assign(new Error('deadlock detected'), {
    code: '40P01',
    severity: 'ERROR',
  });
  for (let round = 0; round < 3; round++) {
    for (const name of names) {
      await retry.execute(broken(), { name, idempotent: false }).catch(() => {});
      await retry.execute(broken(deadlock), { name }).catch(() => {});
    }
    await advance(6000);
  }
  await app.close();
  for (const advice of ['has idempotent: false', "set retryAt: 'here'"]) {
    const said = lines.filter((line) => line.includes(advice));
    expect(said.length).toBeLessThanOrEqual(4);
    expect(said.join().match(/<\d+>/g)).toEqual(names);
  }
});

it('shows no message, body, credential or query', async () => {
  const { retry, lines } = await start();
  const url = `https://bob:${SECRET}@shop.example/prices?token=${SECRET}`;
  const options = {
    name: url,
    circuitBreaker: { minimumCalls: 3 },
    onRetry: broken(secretError()),
  };
  await settle(retry.execute(broken(secretError()), options));
  expect(lines).toContain(
    'warn The circuit of https://shop.example/prices is open: calls are refused',
  );
  expect(lines.join()).not.toContain(SECRET);
});

it('keeps a name on its line', async () => {
  const { retry, lines } = await start();
  await settle(retry.execute(broken(), { name: 'a\nERROR \x1b[31m%s\u2028b', maxAttempts: 1 }));
  expect(lines).toEqual([
    expect.stringContaining('warn a\\u{a}ERROR \\u{1b}[31m%s\\u{2028}b gave up'),
  ]);
});
