import { readFileSync } from 'node:fs';
import { Logger } from '@nestjs/common';
import { Retryable, type RetryEvent, type RetryService, type StopReason } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, failing, httpError } from '../support/entry-points.js';
import { never, settle, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

const PAGE = 'docs/why-not-retried.md';
const page = readFileSync(PAGE, 'utf8');
/** The headings that have text beneath them. */
const places = Array.from(page.matchAll(/^#+ (\w+)\n\n[^#]/gm), ([, heading]) => heading);

const pointerTo = (reason: string) => `. See nestjs-retryable/${PAGE}#${reason.toLowerCase()}`;
const endOf = (line: string) => line.slice(line.lastIndexOf('. See '));

async function start() {
  const booted = await boot();
  const warnings: string[] = [];
  Logger.overrideLogger({ log() {}, error() {}, warn: (line: string) => warnings.push(line) });
  return { ...booted, warnings };
}

function refusedBy(protection: object) {
  const options = { ...protection, dependency: 'stock' };
  return async (retry: RetryService) => {
    watch(retry.execute(never, options));
    return retry.execute(() => 'ok', options);
  };
}

const waysToStop: Record<StopReason, (retry: RetryService) => Promise<unknown>> = {
  exhausted: (retry) => retry.execute(broken()),
  notRetryable: (retry) => retry.execute(failing(httpError(503), httpError(404))),
  retryNotAllowed: (retry) => retry.execute(broken(httpError(503, { 'x-should-retry': 'false' }))),
  deadline: (retry) => retry.execute(never, { totalTimeout: 100 }),
  budget: (retry) => retry.execute(broken(), { backoff: 0, budget: { burst: 1 } }),
  unsafeWrite: (retry) => retry.execute(broken(), { idempotent: false }),
  retryAfterTooLong: (retry) => retry.execute(broken(httpError(429, { 'retry-after': '61' }))),
  circuitOpen: (retry) =>
    retry.execute(broken(), { dependency: 'stock', circuitBreaker: { minimumCalls: 1 } }),
  rateLimited: refusedBy({ rateLimit: { limit: 1, per: '1s' } }),
  bulkheadFull: refusedBy({ bulkhead: { maxConcurrent: 1 } }),
  cancelled: (retry) => retry.execute(failing(httpError(503), AbortSignal.abort().reason)),
};

it('has a place for every reason that is counted, and for those of dead letters', async () => {
  type DeadLetter = Extract<RetryEvent, { type: 'deadLetter' }>;
  const ofJobs: Record<Exclude<DeadLetter['reason'], StopReason>, true> = {
    stalled: true,
    unreadable: true,
  };
  const { metrics } = await boot();
  const reasons = Object.keys({ ...metrics.get('any').stopped, ...ofJobs });
  expect(places.toSorted()).toEqual(reasons.toSorted());
});

it.each(Object.entries(waysToStop))(
  'ends the lines about %s with its place',
  async (reason, stop) => {
    const { retry, warnings } = await start();
    await settle(stop(retry));
    const ends = warnings.filter((line) => line.startsWith('execute ')).map(endOf);
    expect(new Set(ends)).toEqual(new Set([pointerTo(reason)]));
    expect(places).toContain(reason);
  },
);

it('ends advice with its place, also where methods share a line', async () => {
  const { app, retry, warnings } = await start();
  const deadlock = Object.assign(new Error(), { code: '40P01', severity: 'ERROR' });
  for (const name of ['a', 'b', 'c', 'd']) {
    await settle(retry.execute(broken(), { name, idempotent: false }));
    await settle(retry.execute(broken(deadlock), { name }));
  }
  await app.close();
  const advice = warnings.filter((line) => line.includes('was not retried'));
  expect(advice.map((line) => [line.split(' was ')[0], endOf(line)])).toEqual([
    ['a', pointerTo('unsafeWrite')],
    ['a', pointerTo('notRetryable')],
    ['b', pointerTo('unsafeWrite')],
    ['Each of c, d', pointerTo('unsafeWrite')],
    ['Each of b, c, d', pointerTo('notRetryable')],
  ]);
});

describe('with no stop reason', () => {
  it.each([
    ['a returned 404', new Response(null, { status: 404 })],
    ['a returned failure that is no Response', { ok: false, status: 503 }],
  ])('%s counts as a success', async (_, result) => {
    const { retry, metrics } = await start();
    await retry.execute(() => result);
    expect(metrics.get('execute')).toMatchObject({ attempts: 1, successes: 1 });
  });

  it('a method that has lost its this fails once, unlogged', async () => {
    class Catalog {
      private readonly cents = 250;

      @Retryable()
      async price(): Promise<number> {
        return this.cents;
      }
    }
    const { metrics, warnings } = await start();
    const price: () => Promise<number> = Reflect.get(new Catalog(), 'price');
    await expect(price()).rejects.toThrow("reading 'cents'");
    expect(metrics.get('Catalog.price')).toMatchObject({
      attempts: 1,
      stopped: { notRetryable: 1 },
    });
    expect(warnings).toEqual([]);
  });
});
