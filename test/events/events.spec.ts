import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { RETRY_CHANNEL, type RetryEvent, type RetryMetricsService } from 'nestjs-retryable';
import { boot, closeAfterTest } from '../support/apps.js';
import { broken, entryPoints, failing, httpError, NAME } from '../support/entry-points.js';
import { advance, settle, sleep, useFakeTime } from '../support/fake-time.js';
import { SECRET, secretError } from './secrets.js';

useFakeTime();

function onStream(metrics: RetryMetricsService) {
  const events: RetryEvent[] = [];
  metrics.events$.subscribe((event) => events.push(event));
  return events;
}

function onChannel() {
  const events: RetryEvent[] = [];
  const listener = (event: unknown) => events.push(event as RetryEvent);
  subscribe(RETRY_CHANNEL, listener);
  closeAfterTest({ close: async () => unsubscribe(RETRY_CHANNEL, listener) });
  return events;
}

const method = NAME;
const error = { name: 'Error', status: 503 };

describe.each([
  ['events$', onStream],
  ['the diagnostics channel', onChannel],
])('%s', (_, listen) => {
  const [{ start }] = entryPoints;

  it.each(entryPoints)('has retries, recoveries and stops of $entry', async (entry) => {
    const { call, metrics } = await entry.start({ maxAttempts: 2, backoff: 50 });
    const events = listen(metrics);
    await call(() => 'ok');
    await settle(call(failing(httpError(503))));
    await settle(call(broken(httpError(503))));
    expect(events).toEqual([
      { type: 'retry', method, attempt: 1, waitMs: 50, error },
      { type: 'recovered', method, attempts: 2 },
      { type: 'retry', method, attempt: 1, waitMs: 50, error },
      { type: 'stopped', method, attempts: 2, reason: 'exhausted', error, fallback: false },
    ]);
  });

  it('has hedges', async () => {
    const { call, metrics } = await start({
      maxAttempts: 2,
      idempotent: true,
      hedge: { after: 10 },
    });
    const events = listen(metrics);
    await settle(call(() => sleep(50)));
    expect(events).toEqual([{ type: 'hedge', method, attempt: 2 }]);
  });

  it('has changes of circuit and budget, and failed options', async () => {
    const { call, metrics } = await start({
      backoff: 0,
      dependency: 'orders',
      budget: { burst: 1 },
      circuitBreaker: { minimumCalls: 3 },
      onRetry: broken(new TypeError()),
    });
    const events = listen(metrics);
    await settle(call(broken()));
    await settle(call(broken()));
    await advance(5000);
    await call(() => 'ok');
    const states = (type: string) => events.filter((event) => event.type === type);
    const changes = (type: string, ...all: string[]) =>
      all.map((state) => ({ type, dependency: 'orders', state }));
    expect(states('breaker')).toEqual(changes('breaker', 'open', 'halfOpen', 'closed'));
    expect(states('budget')).toEqual(changes('budget', 'exhausted', 'available'));
    expect(events).toContainEqual({
      type: 'optionFailed',
      method,
      option: 'onRetry',
      error: { name: 'TypeError' },
    });
  });

  it('has no argument, message, body, credential or query', async () => {
    const dependency = () => `https://bob:${SECRET}@shop.example/prices?token=${SECRET}`;
    const { call, metrics } = await start({ dependency, circuitBreaker: { minimumCalls: 3 } });
    const events = listen(metrics);
    await settle(call(broken(secretError())));
    expect(events).toHaveLength(4);
    expect(JSON.stringify(events)).not.toContain(SECRET);
  });
});

it('keeps events$ to one app, and gives the channel every app', async () => {
  const [first, second] = [await boot(), await boot()];
  const [own, all] = [onStream(first.metrics), onChannel()];
  await settle(first.retry.execute(broken(), { name: 'first', maxAttempts: 1 }));
  await settle(second.retry.execute(broken(), { name: 'second', maxAttempts: 1 }));
  expect(own).toMatchObject([{ method: 'first' }]);
  expect(all).toMatchObject([{ method: 'first' }, { method: 'second' }]);
});

it.each([
  ['Catalog.price#2', 'Catalog.price#2'],
  ['orders@v2', 'orders@v2'],
  ['shop.example:8443', 'shop.example:8443'],
  ['bob:pw@db:5432', 'db:5432'],
  ['GET https://token@shop.example/a#key', 'GET https://shop.example/a'],
  ['https://shop.example/?mail=a@b.example&key=1', 'https://shop.example/'],
  [`//${'k'.repeat(500)}@${'h'.repeat(500)}`, `//${'h'.repeat(198)}`],
])('shows the name %s', async (name, shown) => {
  const { retry, metrics } = await boot();
  const events = onStream(metrics);
  await settle(retry.execute(broken(), { name, maxAttempts: 2 }));
  expect(events).toMatchObject([{ method: shown }, { method: shown }]);
});
