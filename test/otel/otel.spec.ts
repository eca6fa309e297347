import { metrics as globalMetrics, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { RetryOtelModule } from 'nestjs-retryable/otel';
import { SECRET, secretError } from '../events/secrets.js';
import { boot } from '../support/apps.js';
import { broken, failing } from '../support/entry-points.js';
import { never, settle, sleep, useFakeTime } from '../support/fake-time.js';
import { bootOneOfFour, reachEveryState } from '../telemetry/states.js';

useFakeTime();

class Reader extends MetricReader {
  protected async onForceFlush() {}
  protected async onShutdown() {}

  /** Values by `name label,label`. */
  async read() {
    const { resourceMetrics, errors } = await this.collect();
    expect(errors).toEqual([]);
    const points = resourceMetrics.scopeMetrics.flatMap(({ metrics }) =>
      metrics.flatMap(({ descriptor, dataPoints }) =>
        dataPoints.map(({ attributes, value }) => [
          `${descriptor.name.replace('nestjs_retryable.', '')} ${Object.values(attributes).join()}`,
          value,
        ]),
      ),
    );
    return Object.fromEntries(points);
  }
}

const spans = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }).register();
afterEach(() => spans.reset());

async function start() {
  const reader = new Reader();
  const meterProvider = new MeterProvider({ readers: [reader] });
  return {
    reader,
    meterProvider,
    ...(await boot({ imports: [RetryOtelModule.forRoot({ meterProvider })] })),
  };
}

const inSpan = (name: string, work: () => Promise<unknown>) =>
  trace.getTracer('test').startActiveSpan(name, (span) => work().finally(() => span.end()));

const eventsOf = (name: string) =>
  spans
    .getFinishedSpans()
    .find((span) => span.name === name)!
    .events.map((event) => ({ name: event.name, ...event.attributes }));

const retryEvent = (attempt: number, waitMs: number, reason: string, type?: string) => ({
  name: 'retry',
  'retry.method': 'execute',
  'retry.attempt': attempt,
  'retry.wait_ms': waitMs,
  'retry.reason': reason,
  'error.type': type,
});

it("adds one event for each retry to the caller's own span", async () => {
  const { retry } = await start();
  const reset = Object.assign(new Error(), { code: 'ECONNRESET' });
  await settle(
    Promise.allSettled([
      inSpan('errors', () => retry.execute(failing(secretError(), reset), { backoff: 100 })),
      inSpan('timeouts', () =>
        retry.execute(never, { backoff: 70, attemptTimeout: 30, maxAttempts: 2 }),
      ),
      inSpan('hedges', () =>
        retry.execute(() => sleep(50), { idempotent: true, hedge: { after: 40 } }),
      ),
      inSpan('success', () => retry.execute(() => 'ok')),
    ]),
  );
  expect(eventsOf('errors')).toEqual([
    retryEvent(2, 100, '503', 'Error'),
    retryEvent(3, 100, 'ECONNRESET', 'Error'),
  ]);
  expect(eventsOf('timeouts')).toEqual([
    retryEvent(2, 70, 'AttemptTimeoutError', 'AttemptTimeoutError'),
  ]);
  expect(eventsOf('hedges')).toEqual([retryEvent(2, 0, 'hedge')]);
  expect(eventsOf('success')).toEqual([]);
});

it('reports counts, waits and states', async () => {
  const { retry, reader } = await start();
  const options = {
    name: `price?key=${SECRET}`,
    backoff: 100,
    circuitBreaker: { minimumCalls: 5 },
  };
  await settle(retry.execute(failing(new Error()), options));
  expect(await reader.read()).toMatchObject({ 'attempts price': 2, 'circuit.state price,open': 0 });
  await settle(retry.execute(broken(), options));

  const values = await reader.read();
  expect(values).toMatchObject({
    'calls price,success': 1,
    'calls price,failure': 1,
    'attempts price': 5,
    'retries price': 3,
    'recoveries price': 1,
    'stops price,exhausted': 1,
    'in_flight price': 0,
    'call.time price': expect.closeTo(0.3),
    'retry.wait price': { count: 3, sum: expect.closeTo(0.3) },
    'circuit.state price,open': 1,
    'budget.exhausted price': 0,
  });
  expect(Object.keys(values).join()).not.toContain(SECRET);
});

it('reports a pause, an adaptive bulkhead, the counts of a breaker and the switches', async () => {
  const { retry, reader } = await start();
  const changedAt = await reachEveryState(retry);
  const values = await reader.read();
  expect(values).toMatchObject({
    'paused paused': 1,
    'waiting paused,pause': 1,
    'bulkhead.limited overloaded': 1,
    'circuit.attempts broken': 3,
    'circuit.failures broken': 2,
    'circuit.changed_at broken': changedAt,
    'retries.enabled ': 0,
  });
  expect(values['bulkhead.limit overloaded']).toBeGreaterThan(0);
  expect(Object.keys(values).join()).not.toContain('sharing');
});

it('reports the sharing', async () => {
  const reader = new Reader();
  const meterProvider = new MeterProvider({ readers: [reader] });
  const { cutOff } = await bootOneOfFour(RetryOtelModule.forRoot({ meterProvider }));
  const known = { 'sharing.replicas ': 4, 'rate_limit.share vendor': 5, 'retries.enabled ': 1 };
  expect(await reader.read()).toMatchObject({ ...known, 'sharing.connected ': 1 });
  await cutOff();
  expect(await reader.read()).toMatchObject({ ...known, 'sharing.connected ': 0 });
});

it('reads a closed app once more, and then no longer', async () => {
  const { app, retry, reader } = await start();
  await retry.execute(() => 'ok');
  await app.close();
  expect(await reader.read()).toMatchObject({ 'attempts execute': 1 });
  await retry.execute(() => 'ok');
  expect(await reader.read()).toMatchObject({ 'attempts execute': 1 });
});

it('keeps the counts of a closed app in the sums of the next', async () => {
  const { app, retry, reader, meterProvider } = await start();
  for (let i = 0; i < 3; i++) await retry.execute(() => 'ok');
  await app.close();
  const next = await boot({ imports: [RetryOtelModule.forRoot({ meterProvider })] });
  await next.retry.execute(() => 'ok');
  expect(await reader.read()).toMatchObject({ 'attempts execute': 4 });
});

it('shows no circuit as forced open once it is released', async () => {
  const { retry, reader } = await start();
  await retry.execute(() => 'ok');
  retry.forceOpen('execute');
  for (let i = 0; i < 2; i++) {
    expect(await reader.read()).toMatchObject({ 'circuit.state execute,forcedOpen': 1 });
  }
  retry.release('execute');
  for (let i = 0; i < 2; i++) {
    expect((await reader.read())['circuit.state execute,forcedOpen'] ?? 0).toBe(0);
  }
});

it('uses the global provider by default, and adds up the apps that share it', async () => {
  const reader = new Reader();
  globalMetrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  for (let i = 0; i < 2; i++) {
    const { retry } = await boot({ imports: [RetryOtelModule.forRoot()] });
    await retry.execute(() => 'ok');
  }
  expect(await reader.read()).toMatchObject({ 'attempts execute': 2 });
  globalMetrics.disable();
});

it('retries as before when no SDK takes the metrics and no span is active', async () => {
  const { retry } = await boot({ imports: [RetryOtelModule.forRoot()] });
  expect(await settle(retry.execute(failing(new Error())))).toMatchObject({ value: 'ok' });
});

it('refuses what is no meter provider', async () => {
  const imports = [RetryOtelModule.forRoot({ meterProvider: 'otlp' as never })];
  await expect(boot({ imports })).rejects.toThrow("meterProvider is 'otlp'. Use a MeterProvider.");
});
