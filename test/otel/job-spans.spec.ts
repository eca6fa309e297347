import { inspect } from 'node:util';
import { SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { RetryContext } from 'nestjs-retryable';
import { RetryOtelModule } from 'nestjs-retryable/otel';
import { startApp, type QueueServer } from '../deferred/queue-app.js';
import { SECRET, secretError } from '../events/secrets.js';
import { startPglite } from '../support/pglite-server.js';

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
afterEach(() => exporter.reset());

let server: QueueServer;
beforeAll(async () => {
  server = { ...(await startPglite()), options: { pollInterval: 25 } };
}, 120_000);
afterAll(() => server.stop());

const start = (setup?: Parameters<typeof startApp>[1]) =>
  startApp(server, { imports: [RetryOtelModule.forRoot()], ...setup });
const spansOf = (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
const inSpan = (name: string, work: () => Promise<unknown>) =>
  trace.getTracer('test').startActiveSpan(name, (span) => work().finally(() => span.end()));
const failOnce = () => RetryContext.current()!.attempt === 1 && Promise.reject(secretError());

it('gives each attempt a trace of its own, linked to the call that stored the job', async () => {
  const { orders, runs, reaches } = await start({ work: failOnce });
  await inSpan('request', () => orders.notify());
  await reaches();

  const [request] = spansOf('request');
  const { traceId, spanId } = request.spanContext();
  const attempts = spansOf('Orders.notify');
  const attempt = {
    kind: SpanKind.CONSUMER,
    parentSpanContext: undefined,
    links: [{ context: { traceId, spanId, traceFlags: 1 } }],
  };
  const attributes = { 'messaging.operation.type': 'process', 'messaging.message.id': runs[0].key };
  expect(attempts).toMatchObject([attempt, attempt]);
  expect(attempts.map((span) => [span.status, span.attributes])).toEqual([
    [{ code: SpanStatusCode.ERROR }, { ...attributes, 'error.type': 'Error' }],
    [{ code: SpanStatusCode.UNSET }, attributes],
  ]);
  expect(new Set([request, ...attempts].map((span) => span.spanContext().traceId)).size).toBe(3);
});

it('is the parent of the spans that restore and the method make', async () => {
  const context = { save: () => 'acme', restore: (_data, run) => inSpan('restore', run) };
  const work = () => inSpan('query', async () => {});
  const { orders, reaches } = await start({ work, module: { context } });
  await orders.notify();
  await reaches();

  const [[job], [restore], [query]] = ['Orders.notify', 'restore', 'query'].map(spansOf);
  expect(restore.parentSpanContext).toEqual(job.spanContext());
  expect(query.parentSpanContext).toEqual(restore.spanContext());
});

it("holds no argument, context or error's message", async () => {
  const { orders, deadLetter } = await start({
    deferred: { maxAttempts: 2, backoff: 1, fallback: (error) => Promise.reject(error) },
    module: { context: { save: () => SECRET, restore: (_data, run) => run() } },
    work: () => Promise.reject(Object.assign(secretError(), { name: `Bad key ${SECRET}` })),
  });
  await inSpan('request', () => orders.notify(SECRET));
  await deadLetter();

  expect(spansOf('Orders.notify')).toHaveLength(3);
  const exported = exporter
    .getFinishedSpans()
    .map(({ name, attributes, status, events, links }) => [
      name,
      attributes,
      status,
      events,
      links,
    ]);
  expect(inspect(exported, { depth: null })).not.toContain(SECRET);
});

it("leaves the method's result to retryOnResult", async () => {
  const deferred = { maxAttempts: 2, backoff: 1, retryOnResult: (result) => result === 'pending' };
  const { orders, deadLetter } = await start({ deferred, work: () => 'pending' });
  await orders.notify();
  expect(await deadLetter()).toMatchObject({ attempts: 2 });
});

it('has no link for a call outside any span, or for a damaged trace', async () => {
  const { orders, service, reaches } = await start();
  await orders.notify();
  for (const trace of ['00-nonsense', 7])
    await service.queue.add('Orders.notify', { v: 1, args: '[[1,[]]]', trace });
  await reaches();
  expect(spansOf('Orders.notify').map(({ links }) => links)).toEqual([[], [], []]);
});

it('stores a traced job that a worker without RetryOtelModule runs', async () => {
  const caller = await start({ module: { worker: false } });
  await inSpan('request', () => caller.orders.notify('order-1'));
  const worker = await start({ imports: [], module: { queue: caller.queue } });
  await worker.reaches();
  expect(worker.runs).toMatchObject([{ args: ['order-1'] }]);
  expect(spansOf('Orders.notify')).toEqual([]);
});
