import { Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Retryable } from 'nestjs-retryable';
import { RetryPrometheusModule } from 'nestjs-retryable/prometheus';
import { AggregatorRegistry, Counter, register, Registry } from 'prom-client';
import { SECRET } from '../events/secrets.js';
import { boot } from '../support/apps.js';
import { broken, failing, type Work } from '../support/entry-points.js';
import { never, settle, useFakeTime, watch } from '../support/fake-time.js';
import { bootOneOfFour, reachEveryState } from '../telemetry/states.js';

useFakeTime();

@Injectable()
class Catalog {
  @Retryable({
    backoff: 100,
    dependency: 'prices',
    circuitBreaker: true,
    bulkhead: { maxConcurrent: 5 },
  })
  async price(work: Work) {
    return work();
  }

  @Retryable({
    maxAttempts: 1,
    dependency: (host: string) => host,
    circuitBreaker: { minimumCalls: 1 },
  })
  async crawl(_host: string) {
    throw new Error('down');
  }
}

async function start(registry = new Registry(), providers: any[] = []) {
  const imports = [RetryPrometheusModule.forRoot({ registry })];
  const booted = await boot({ imports, providers: [Catalog, ...providers] });
  const scrape = async () =>
    (await registry.metrics()).replaceAll('nestjs_retryable_', '').split('\n');
  return { ...booted, registry, scrape, catalog: booted.app.get(Catalog) };
}

const startSharing = (registry: Registry) =>
  bootOneOfFour(RetryPrometheusModule.forRoot({ registry }));

it('reads counts, durations and states at each scrape', async () => {
  const { catalog, retry, scrape } = await start();
  expect(await scrape()).toContain('attempts_total{method="Catalog.price"} 0');
  await settle(catalog.price(failing(new Error())));
  await settle(catalog.price(broken()));
  watch(catalog.price(never));
  retry.forceOpen('prices');

  expect(await scrape()).toEqual(
    expect.arrayContaining([
      '# TYPE calls_total counter',
      'calls_total{method="Catalog.price",outcome="success"} 1',
      'calls_total{method="Catalog.price",outcome="failure"} 1',
      'attempts_total{method="Catalog.price"} 6',
      'retries_total{method="Catalog.price"} 3',
      'recoveries_total{method="Catalog.price"} 1',
      'stops_total{method="Catalog.price",reason="exhausted"} 1',
      'in_flight{method="Catalog.price"} 1',
      'call_duration_seconds_bucket{method="Catalog.price",le="0.05"} 0',
      'call_duration_seconds_bucket{method="Catalog.price",le="0.1"} 1',
      'call_duration_seconds_bucket{method="Catalog.price",le="+Inf"} 2',
      'call_duration_seconds_sum{method="Catalog.price"} 0.3',
      'call_duration_seconds_count{method="Catalog.price"} 2',
      'circuit_state{dependency="prices",state="closed"} 0',
      'circuit_state{dependency="prices",state="forcedOpen"} 1',
      'budget_exhausted{dependency="prices"} 0',
      'bulkhead_running{dependency="prices"} 1',
      'waiting{dependency="prices",gate="bulkhead"} 0',
    ]),
  );
});

it('shows a pause, an adaptive bulkhead, the counts of a breaker and the switches', async () => {
  const { retry, scrape } = await start();
  const changedAt = await reachEveryState(retry);
  expect(await scrape()).toEqual(
    expect.arrayContaining([
      'paused{dependency="paused"} 1',
      'waiting{dependency="paused",gate="pause"} 1',
      'bulkhead_limited{dependency="overloaded"} 1',
      expect.stringMatching(/^bulkhead_limit{dependency="overloaded"} [1-9]/),
      'circuit_attempts{dependency="broken"} 3',
      'circuit_failures{dependency="broken"} 2',
      `circuit_changed_at{dependency="broken"} ${changedAt}`,
      'retries_enabled 0',
    ]),
  );
  expect((await scrape()).join()).not.toMatch(/,(sharing|rate_limit)_/);
});

it('shows the sharing, and does not add it up over apps or workers', async () => {
  const registry = new Registry();
  const { scrape } = await start(registry);
  const [first] = [await startSharing(registry), await startSharing(registry)];
  const whole = ['sharing_connected 1', 'sharing_replicas 4', 'retries_enabled 1'];
  expect(await scrape()).toEqual(
    expect.arrayContaining([...whole, 'rate_limit_share{dependency="vendor"} 10']),
  );
  const worker = await registry.getMetricsAsJSON();
  const cluster = await AggregatorRegistry.aggregate([worker, worker]).metrics();
  for (const line of whole) expect(cluster).toContain(line);

  await first.cutOff();
  expect(await scrape()).toContain('sharing_connected 0');
});

it('gives labels to the first hundred names made at run time, and adds up the rest', async () => {
  const { catalog, scrape } = await start();
  for (let i = 0; i < 300; i++) {
    await catalog.crawl(`host${i}`).catch(() => {});
    if (i % 70 === 0) await scrape();
  }
  const open = (await scrape()).filter((line) => line.includes('state="open"'));
  expect(open).toHaveLength(102);
  expect(open).toContain('circuit_state{dependency="host99",state="open"} 1');
  expect(open).toContain('circuit_state{dependency="(other)",state="open"} 200');
});

it('keeps credentials and queries out of labels, and text inside them', async () => {
  const { catalog, scrape } = await start();
  const url = `https://bob:${SECRET}@shop.example/`;
  for (const name of [`${url}?key=${SECRET}`, `${url}?page=2`, 'a"} 1\nb\\']) {
    await catalog.crawl(name).catch(() => {});
  }
  const lines = await scrape();
  expect(lines).toContain('circuit_state{dependency="https://shop.example/",state="open"} 2');
  expect(lines).toContain(String.raw`circuit_state{dependency="a\"} 1\\u{a}b\\",state="open"} 1`);
  expect(lines.join()).not.toContain(SECRET);
});

it('has every one of 5,000 methods', async () => {
  class Wide {}
  for (let i = 0; i < 5000; i++) {
    const descriptor = { value: async () => {} };
    Retryable()(Wide.prototype, `m${i}`, descriptor);
    Object.defineProperty(Wide.prototype, `m${i}`, descriptor);
  }
  const { scrape } = await start(new Registry(), [Wide]);
  const lines = await scrape();
  expect(lines.filter((line) => line.startsWith('attempts_total{method="Wide.'))).toHaveLength(
    5000,
  );
  expect(
    lines.filter((line) => line.startsWith('budget_exhausted{dependency="Wide.')),
  ).toHaveLength(5000);
});

it("adds up apps that share a registry, and leaves only the user's metrics when they close", async () => {
  const registry = new Registry();
  const own = new Counter({ name: 'own', help: 'own', registers: [registry] });
  const [first, second] = [await start(registry), await start(registry)];
  for (const { catalog } of [first, second]) await catalog.price(() => 'ok');
  expect(await first.scrape()).toContain('attempts_total{method="Catalog.price"} 2');
  await first.app.close();
  await second.app.close();
  expect(registry.getMetricsAsArray()).toEqual([own]);
  const { scrape } = await start(registry);
  expect(await scrape()).toContain('attempts_total{method="Catalog.price"} 0');
});

it('lowers no counter when one of the apps that share a registry closes', async () => {
  const registry = new Registry();
  const apps = [await start(registry), await start(registry), await start(registry)];
  for (const { catalog } of apps) {
    await settle(catalog.price(failing(new Error())));
    await settle(catalog.price(broken()));
  }
  const counters = async () =>
    (await apps[2].scrape()).filter((line) => /^(\w+_total|call_duration)/.test(line)).sort();
  const before = await counters();
  expect(before).toContain('attempts_total{method="Catalog.price"} 15');
  for (const { app } of apps.slice(0, 2)) await app.close();
  expect(await counters()).toEqual(before);
});

it('works with OpenMetrics, default labels, resetMetrics and cluster aggregation', async () => {
  const { app, registry, catalog, scrape } = await start();
  await catalog.price(() => 'ok');
  const worker = await registry.getMetricsAsJSON();
  expect(await AggregatorRegistry.aggregate([worker, worker]).metrics()).toContain(
    'nestjs_retryable_call_duration_seconds_count{method="Catalog.price"} 2',
  );
  registry.setContentType(Registry.OPENMETRICS_CONTENT_TYPE as never);
  registry.setDefaultLabels({ zone: 'a' });
  registry.resetMetrics();
  await scrape();
  expect(await scrape()).toContain('attempts_total{method="Catalog.price",zone="a"} 1');
  await app.close();
  expect(registry.getMetricsAsArray()).toEqual([]);
});

it('uses the global registry by default', async () => {
  await boot({ imports: [RetryPrometheusModule.forRoot()], providers: [Catalog] });
  expect(await register.metrics()).toContain('method="Catalog.price"');
});

it('takes a registry from another provider', async () => {
  @Module({ providers: [{ provide: Registry, useValue: new Registry() }], exports: [Registry] })
  class MetricsModule {}
  const useFactory = (registry: Registry) => ({ registry });
  const options = { imports: [MetricsModule], inject: [Registry], useFactory };
  const { app } = await boot({
    imports: [RetryPrometheusModule.forRootAsync(options)],
    providers: [Catalog],
  });
  expect(await app.get(Registry).metrics()).toContain('method="Catalog.price"');
});

it('names a mistake at start-up', async () => {
  const alone = Test.createTestingModule({ imports: [RetryPrometheusModule.forRoot()] });
  await expect(alone.compile()).rejects.toThrow(
    'RetryPrometheusModule needs RetryModule.forRoot()',
  );
  await expect(start({} as never)).rejects.toThrow('registry is {}. Use a Registry of prom-client');
});
