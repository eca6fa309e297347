import { Logger } from '@nestjs/common';
import { HttpInstrumentation } from '@opentelemetry/instrumentation-http';
import { UndiciInstrumentation } from '@opentelemetry/instrumentation-undici';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import nock from 'nock';
import http from 'node:http';
import { failureOf } from '../../classify/loopback.js';
import { boot, closeAfterTest } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import { callee, inTurn, ok, reset, status, until } from './callee.js';
import { clients } from './clients.js';

Logger.overrideLogger(false);
nock.restore();

const POST = { method: 'POST' };
const spans = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }).register();

function trace() {
  const undici = new UndiciInstrumentation();
  // jest's loader bypasses the hook by which OpenTelemetry finds a module, so its patch is applied here.
  const tracer = new HttpInstrumentation({
    enabled: false,
    disableIncomingRequestInstrumentation: true,
  });
  const definition = tracer.getModuleDefinitions().find(({ name }) => name === 'http')!;
  definition.patch!(http);
  closeAfterTest({ close: async () => (undici.disable(), definition.unpatch!(http)) });
}

function mock() {
  nock.activate();
  closeAfterTest({ close: async () => (nock.cleanAll(), nock.restore()) });
}

describe.each(['before', 'after'])('installed %s the app', (order) => {
  async function start(install: () => void) {
    if (order === 'before') install();
    const { retry } = await boot();
    if (order === 'after') install();
    return (work: () => Promise<unknown>) =>
      retry.execute(work, { backoff: 0, attemptTimeout: '1m' });
  }

  describe.each(['fetch', 'axios'] as const)('with %s', (name) => {
    const send = clients[name];

    it('OpenTelemetry traces each attempt, whose headers go out beside ours', async () => {
      const call = await start(trace);
      spans.reset();
      const { url, received, flags } = await callee(inTurn(status(503), ok, reset));
      await call(() => send(url));
      await failureOf(call(() => send(url, POST)));
      expect(flags()).toEqual([undefined, 'true', undefined]);
      expect(new Set(received.map(({ headers }) => headers.traceparent)).size).toBe(3);
      await until(() => spans.getFinishedSpans().length === 3);
    });

    it('nock lets real requests through, with the headers and the write rule', async () => {
      const call = await start(mock);
      const { url, flags } = await callee(inTurn(status(429), reset));
      await failureOf(call(() => send(url, POST)));
      expect(flags()).toEqual([undefined, 'true']);

      const refusing = `http://127.0.0.1:${await freePort()}/`;
      let attempts = 0;
      await failureOf(call(() => (attempts++, send(refusing, POST))));
      expect(attempts).toBe(3);
    });

    // A mock that replaces fetch after the app has started answers before anything of ours runs.
    if (order === 'after' && name === 'fetch') return;
    it('nock can match on the headers, and its answers count', async () => {
      const call = await start(mock);
      const url = `http://127.0.0.1:${await freePort()}`;
      nock(url).post('/').reply(429);
      const retried = nock(url).matchHeader('retry-not-allowed', 'true').post('/').reply(500);
      const duplicate = nock(url).post('/').reply(200);
      await failureOf(call(() => send(url, POST)));
      expect([retried.isDone(), duplicate.isDone()]).toEqual([true, false]);
    });
  });
});
