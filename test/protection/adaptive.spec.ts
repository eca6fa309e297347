import { jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { BulkheadFullError, Retryable, type RetryableOptions } from 'nestjs-retryable';
import { RetryOtelModule } from 'nestjs-retryable/otel';
import { RetryPrometheusModule } from 'nestjs-retryable/prometheus';
import { Registry } from 'prom-client';
import { boot } from '../support/apps.js';
import { broken, entryPoints, NAME, type Work } from '../support/entry-points.js';
import { advance, never, sleep, useFakeTime, watch, type Settled } from '../support/fake-time.js';
import { repeat, stateOf } from './observe.js';

useFakeTime();

type Call = (work: Work) => Promise<unknown>;

const ADAPTIVE = { bulkhead: 'adaptive', attemptTimeout: 500, maxAttempts: 1 };
const [{ start }] = entryPoints;

let random: () => number;
const seed = (state: number) =>
  (random = () => (state = (state * 48_271) % 2_147_483_647) / 2 ** 31);
beforeEach(() => void seed(1_234_567));

/** Has one queue, and works through abandoned requests too. */
function server(workers = 2, workMs = 50) {
  const freeAt = repeat(workers, () => 0);
  const work = () => {
    const first = freeAt.indexOf(Math.min(...freeAt));
    const startsAt = Math.max(performance.now(), freeAt[first]);
    freeAt[first] = startsAt + work.workMs * (0.8 + 0.4 * random());
    return sleep(freeAt[first] - performance.now());
  };
  work.workMs = workMs;
  return work;
}

/** Makes calls at random times, and gives the number that succeed, that are refused and that were made. */
async function load(call: Call, work: Work, perSecond: number, seconds: number) {
  const calls: Settled[] = [];
  const gap = () => (-Math.log(random()) * 1000) / perSecond;
  for (let time = gap(); time < seconds * 1000; time += gap()) {
    setTimeout(() => calls.push(watch(call(work))), time);
  }
  await advance(seconds * 1000);
  return {
    succeeded: calls.filter(({ at, error }) => at !== undefined && !error).length,
    refused: calls.filter(({ error }) => error instanceof BulkheadFullError).length,
    made: calls.length,
  };
}

/** Leaves the bulkhead limited to one probe. */
async function hang(call: Call) {
  repeat(5, () => watch(call(never)));
  await advance(500);
}

describe.each(entryPoints)('an adaptive bulkhead, through $entry', ({ start }) => {
  it('has no limit until attempts time out, and then lets one probe through', async () => {
    const { call, metrics } = await start(ADAPTIVE);
    const healthy = repeat(300, () => watch(call(() => sleep(100))));
    await advance(0);
    expect(stateOf(metrics).bulkhead).toStrictEqual({
      state: 'unlimited',
      running: 300,
      waiting: 0,
    });
    await advance(2000);
    expect(healthy.filter(({ error }) => error)).toEqual([]);

    await hang(call);
    const [probe, other] = repeat(2, () => watch(call(() => sleep(100).then(() => 'ok'))));
    await advance(100);
    expect(probe.value).toBe('ok');
    expect(other.error).toBeInstanceOf(BulkheadFullError);
    expect(stateOf(metrics).bulkhead).toMatchObject({ state: 'limited', maxConcurrent: 1 });
  });
});

describe.each([1_234_567, 87_654_321])('an overloaded server, with seed %i', (state) => {
  const CAPACITY = 40;
  beforeEach(() => void seed(state));

  it.each([
    { bulkhead: 'adaptive', least: 0.9, most: 1.02 },
    { bulkhead: 'false', least: 0, most: 0.15 },
  ])('does $least to $most of its work in time with bulkhead: $bulkhead', async (each) => {
    const { call } = await start({ ...ADAPTIVE, bulkhead: each.bulkhead });
    const { succeeded } = await load(call, server(), 1.5 * CAPACITY, 20);
    expect(succeeded / (20 * CAPACITY)).toBeGreaterThan(each.least);
    expect(succeeded / (20 * CAPACITY)).toBeLessThan(each.most);
  });

  it('is followed down when it slows, and has no limit once it is mended', async () => {
    const { call, metrics } = await start(ADAPTIVE);
    const work = server(4);
    await load(call, work, 60, 2);
    work.workMs = 200;
    await load(call, work, 60, 5);
    expect((await load(call, work, 60, 10)).succeeded).toBeGreaterThan(0.9 * 200);
    work.workMs = 50;
    await load(call, work, 40, 2);
    expect(stateOf(metrics).bulkhead!.state).toBe('unlimited');
    expect((await load(call, work, 40, 2)).refused).toBe(0);
  });

  it('is kept busy by callers that know nothing of each other', async () => {
    const apps = [await start(ADAPTIVE), await start(ADAPTIVE)];
    const call: Call = (work) => apps[Math.floor(random() * 2)].call(work);
    const { succeeded } = await load(call, server(), 2 * CAPACITY, 20);
    expect(succeeded).toBeGreaterThan(0.9 * 20 * CAPACITY);
  });
});

describe('an adaptive bulkhead', () => {
  it.each<[string, Work]>([
    ['a fifth of calls are slow', () => sleep(random() < 0.2 ? 300 : 20)],
    ['all calls take most of their timeout', () => sleep(450)],
    ['some calls hang', () => (random() < 0.05 ? never() : sleep(50))],
    ['calls fail at once', broken()],
  ])('refuses nothing when %s', async (_, work) => {
    const { call } = await start(ADAPTIVE);
    expect((await load(call, work, 100, 5)).refused).toBe(0);
  });

  it('sets no limit for the tail of a burst', async () => {
    const { call, metrics } = await start(ADAPTIVE);
    const work = server(10);
    const calls = repeat(110, () => watch(call(work)));
    await advance(500);
    expect(calls.filter(({ error }) => error).length).toBeGreaterThan(9);
    expect(stateOf(metrics).bulkhead!.state).toBe('unlimited');
  });

  it('does not keep a limit on a dependency that is slow at any load', async () => {
    const { call } = await start(ADAPTIVE);
    await hang(call);
    await load(call, () => sleep(450), 50, 10);
    expect((await load(call, () => sleep(450), 50, 2)).refused).toBe(0);
  });

  it.each([100, 1500])('lifts an idle limit, if it is read every %i ms', async (everyMs) => {
    const { call, metrics } = await start(ADAPTIVE);
    await hang(call);
    for (let time = 0; time < 1500; time += everyMs) {
      expect(stateOf(metrics).bulkhead).toBeDefined();
      await advance(everyMs);
    }
    expect(stateOf(metrics).bulkhead!.state).toBe('unlimited');
  });

  it('lets through the calls that a probe makes to the same dependency', async () => {
    const { call } = await start(ADAPTIVE);
    await hang(call);
    await expect(call(() => call(() => 'inner'))).resolves.toBe('inner');
  });

  it('judges each attempt by the timeout of its own method', async () => {
    const { retry } = await boot();
    const within =
      (attemptTimeout: number): Call =>
      (work) =>
        retry.execute(work, { ...ADAPTIVE, dependency: 'search', attemptTimeout });
    await hang(within(500));
    await load(within(5000), () => sleep(600), 10, 10);
    expect((await load(within(5000), () => sleep(600), 10, 4)).refused).toBe(0);
  });

  it('shows its state in events, the log and both exporters', async () => {
    class Reader extends MetricReader {
      protected async onForceFlush() {}
      protected async onShutdown() {}
    }
    const [registry, reader] = [new Registry(), new Reader()];
    const meterProvider = new MeterProvider({ readers: [reader] });
    const { retry, metrics } = await boot({
      imports: [
        RetryPrometheusModule.forRoot({ registry }),
        RetryOtelModule.forRoot({ meterProvider }),
      ],
    });
    const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
    const changes: unknown[] = [];
    metrics.events$.subscribe((event) => event.type === 'bulkhead' && changes.push(event));
    async function expectGauges(value: number) {
      const { scopeMetrics } = (await reader.collect()).resourceMetrics;
      for (const gauge of ['limit', 'limited']) {
        const line = `nestjs_retryable_bulkhead_${gauge}{dependency="search"} ${value}\n`;
        expect(await registry.metrics()).toContain(line);
        const metric = scopeMetrics[0].metrics.find(({ descriptor }) =>
          descriptor.name.endsWith(`bulkhead.${gauge}`),
        );
        expect(metric!.dataPoints).toMatchObject([{ value }]);
      }
    }

    await hang((work) => retry.execute(work, { ...ADAPTIVE, dependency: 'search' }));
    await expectGauges(1);
    await advance(2000);
    await expectGauges(0);
    expect(changes).toEqual([
      { type: 'bulkhead', dependency: 'search', state: 'limited' },
      { type: 'bulkhead', dependency: 'search', state: 'unlimited' },
    ]);
    expect(warn).toHaveBeenCalledWith(
      'The concurrency of search is limited: its attempts time out',
    );
  });
});

describe("the option bulkhead: 'adaptive'", () => {
  const NEEDS_TIMEOUT = /bulkhead is 'adaptive'.*add attemptTimeout/;
  const SHARER_NEEDS_TIMEOUT = /attemptTimeout is undefined.*'search', has bulkhead: 'adaptive'/;

  function bootPair(
    first: RetryableOptions,
    second: RetryableOptions,
    live: RetryableOptions = {},
  ) {
    @Injectable()
    class Search {
      @Retryable({ dependency: 'search', ...first })
      async first() {}

      @Retryable({ dependency: 'search', ...second })
      async second() {}
    }
    return boot({ providers: [Search] }, { policies: { live } });
  }

  it('is read as it was typed', async () => {
    const { metrics } = await start({ ...ADAPTIVE, bulkhead: ' Adaptive ' });
    expect(stateOf(metrics).bulkhead!.state).toBe('unlimited');
    await expect(start({ ...ADAPTIVE, bulkhead: 'adaptiv' })).rejects.toThrow(
      "Use 'adaptive', false",
    );
  });

  it('fails at start-up without attemptTimeout', async () => {
    await expect(start({ bulkhead: 'adaptive', totalTimeout: 500 })).rejects.toThrow(NEEDS_TIMEOUT);
  });

  it('needs one in every method of the dependency, whichever comes first', async () => {
    await expect(bootPair(ADAPTIVE, {})).rejects.toThrow(SHARER_NEEDS_TIMEOUT);
    await expect(bootPair({}, ADAPTIVE)).rejects.toThrow(SHARER_NEEDS_TIMEOUT);
    await expect(bootPair(ADAPTIVE, { attemptTimeout: 900 })).resolves.toBeDefined();
  });

  it('may be in a named policy whose callers bring the timeout', async () => {
    const policies = { live: { dependency: 'search', bulkhead: 'adaptive' } };
    const { retry } = await boot({}, { policies });
    await expect(retry.execute(() => 1, { policy: 'live', attemptTimeout: 500 })).resolves.toBe(1);
    await expect(retry.execute(() => 1, 'live')).rejects.toThrow(NEEDS_TIMEOUT);
  });

  it('is refused by updatePolicy if a method would have no timeout', async () => {
    const { retry, metrics } = await bootPair({ policy: 'live' }, {});
    expect(() => retry.updatePolicy('live', { bulkhead: 'adaptive' })).toThrow(NEEDS_TIMEOUT);
    expect(() => retry.updatePolicy('live', ADAPTIVE)).toThrow(SHARER_NEEDS_TIMEOUT);
    expect(stateOf(metrics, 'search').bulkhead).toBeUndefined();

    const other = await bootPair(ADAPTIVE, { policy: 'live' }, { attemptTimeout: 500 });
    const update = () => other.retry.updatePolicy('live', { attemptTimeout: false });
    expect(update).toThrow(SHARER_NEEDS_TIMEOUT);
  });

  it('can come by updatePolicy together with the timeout of all its methods', async () => {
    const { retry, metrics } = await bootPair({ policy: 'live' }, { policy: 'live' });
    retry.updatePolicy('live', ADAPTIVE);
    expect(stateOf(metrics, 'search').bulkhead!.state).toBe('unlimited');
  });

  it('takes over from a fixed bulkhead and back, with the slots in use', async () => {
    const live = { ...ADAPTIVE, bulkhead: { maxConcurrent: 1, maxQueue: 5 } };
    const { call, retry, metrics } = await start({ policy: 'live' }, { policies: { live } });
    repeat(3, () => watch(call(() => sleep(100))));
    retry.updatePolicy('live', { bulkhead: 'adaptive' });
    expect(stateOf(metrics, NAME).bulkhead).toEqual({ state: 'unlimited', running: 3, waiting: 0 });

    retry.updatePolicy('live', { bulkhead: { maxConcurrent: 2 } });
    expect(stateOf(metrics).bulkhead).toStrictEqual({ maxConcurrent: 2, running: 3, waiting: 0 });
    await expect(call(() => 'ok')).rejects.toThrow(BulkheadFullError);
    await advance(100);
    await expect(call(() => 'ok')).resolves.toBe('ok');
  });
});
