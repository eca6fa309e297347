import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { All, Controller, Req } from '@nestjs/common';
import fc from 'fast-check';
import { RetryContext, RetryService, type RetryModuleOptions } from 'nestjs-retryable';
import { lastValueFrom } from 'rxjs';
import { callee, hang, status, type Answer } from '../http-client/callee.js';
import { clients } from '../http-client/clients.js';
import * as rpc from '../rpc/services.js';
import { platforms, serve, until, type Platform } from './http-app.js';

const POST = { method: 'POST' };
const ENVOY = 'x-envoy-expected-rq-timeout-ms';
const DEADLINE = 'retry-deadline-ms';

/** Answers once the caller's deadline has surely passed. */
const after =
  (ms: number, answer: Answer = status(200)): Answer =>
  (...args) =>
    sleep(ms).then(() => answer(...args));

type Handle = (retry: RetryService, request: any) => unknown;

async function service(handle: Handle, options?: RetryModuleOptions | false, platform?: Platform) {
  @Controller()
  class Checkout {
    @All()
    async run(@Req() incoming: unknown) {
      return { result: await handle(options === false ? undefined! : retry, incoming) };
    }
  }
  const { app, url } = await serve({ platform, options, controllers: [Checkout] });
  const retry: RetryService = options === false ? undefined! : app.get(RetryService);
  const ask = async (headers: Record<string, string>) => {
    const response = await fetch(url, { ...POST, headers });
    return { status: response.status, ...((await response.json()) as object) } as any;
  };
  return { url, ask };
}

describe.each([ENVOY, DEADLINE])('a deadline in %s', (header) => {
  const calls = {
    'outside calls': (_: RetryService, work: () => Promise<unknown>) => work(),
    'in calls': (retry: RetryService, work: () => Promise<unknown>) => retry.execute(work),
    'in keyed calls': (retry: RetryService, work: (key?: string) => Promise<unknown>) =>
      retry.execute(({ idempotencyKey }) => work(idempotencyKey), { idempotent: true }),
  };

  describe.each(['fetch', 'axios'] as const)('with %s', (client) => {
    it.each(Object.entries(calls))('loses no order after a slow charge, %s', async (_, run) => {
      const [cards, orders] = [await callee(after(500)), await callee()];
      const post = (url: string) => (key?: string) =>
        clients[client](url, { ...POST, headers: key ? { 'idempotency-key': key } : {} });
      const { ask } = await service(async (retry) => {
        await run(retry, post(cards.url));
        await run(retry, post(orders.url));
      });
      expect((await ask({ [header]: '300' })).status).toBe(200);
      expect([cards.received.length, orders.received.length]).toEqual([1, 1]);
      expect([cards.deadlines(), orders.deadlines()]).toEqual([[expect.any(String)], [undefined]]);
    });
  });
});

describe("a caller's deadline", () => {
  const asked = { [DEADLINE]: '200' };

  it('is passed on outside calls, where it aborts and refuses nothing', async () => {
    const slow = await callee(after(300));
    const { ask } = await service(async () => [
      await clients.fetch(slow.url),
      await clients['node:http'](slow.url),
    ]);
    expect(await ask(asked)).toEqual({ status: 200, result: ['{}', '{}'] });
    expect(slow.deadlines()).toEqual([expect.any(String), '0']);
  });

  it("ends a call and the context's signal while nothing is written", async () => {
    const stock = await callee(hang);
    const { ask } = await service(async (retry) => {
      const { signal } = RetryContext.current()!;
      const errors = [() => fetch(stock.url), async () => 'ran'].map(
        (work) => () => retry.execute<unknown>(work).catch((error) => error.name),
      );
      return [await errors[0](), await errors[1](), signal.aborted];
    });
    const { result } = await ask(asked);
    expect(result).toEqual(['DeadlineExceededError', 'DeadlineExceededError', true]);
  });

  it('binds again when the only write was turned away', async () => {
    const [cards, stock] = [await callee(status(429)), await callee(hang)];
    const { ask } = await service(async (retry) => {
      await fetch(cards.url, POST);
      await retry.execute(() => fetch(stock.url));
    });
    expect((await ask(asked)).status).toBe(504);
  });

  it('ends the calls beside a write that is turned away after it has passed', async () => {
    const [cards, stock] = [await callee(after(300, status(429))), await callee(hang)];
    const { ask } = await service((retry) =>
      Promise.all([retry.execute(() => fetch(stock.url)), fetch(cards.url, POST)]),
    );
    expect((await ask(asked)).status).toBe(504);
  });

  it.each(['PUT', 'DELETE'])('loses no work after a slow %s', async (method) => {
    const cards = await callee(after(300));
    const { ask } = await service(async (retry) => {
      await retry.execute(() => fetch(cards.url, { method }));
      return retry.execute(async () => 'stored');
    });
    expect(await ask(asked)).toEqual({ status: 200, result: 'stored' });
  });

  it('only stops retries after a write', async () => {
    const [cards, stock] = [await callee(after(300)), await callee(status(503))];
    const { ask } = await service(async (retry) => {
      const { signal } = RetryContext.current()!;
      await fetch(cards.url, POST);
      const fallback = () => 'unknown';
      const level = await retry.execute(() => clients.fetch(stock.url), { backoff: 0, fallback });
      return [level, signal.aborted, RetryContext.current()!.remainingMs ?? 'no limit'];
    });
    expect(await ask(asked)).toEqual({ status: 200, result: ['unknown', false, 'no limit'] });
    expect(stock.received).toHaveLength(1);
  });

  it('lets the work finish that begins with a write after it has passed', async () => {
    const cards = await callee();
    const { ask } = await service(async (retry) => {
      await until(() => RetryContext.current()!.signal.aborted);
      await fetch(cards.url, POST);
      return [await retry.execute(async () => 'stored'), RetryContext.current()!.signal.aborted];
    });
    expect(await ask(asked)).toEqual({ status: 200, result: ['stored', false] });
  });

  it('does not cut short a method that is declared to have side effects', async () => {
    const { ask } = await service((retry) =>
      retry.execute(() => sleep(300, 'stored'), { idempotent: false }),
    );
    expect(await ask(asked)).toEqual({ status: 200, result: 'stored' });
  });

  it.each([rpc.grpc, rpc.tcp])('loses no order after a slow charge over $name', async (wire) => {
    const { port } = await rpc.serve(wire, (note) => sleep(400, note), { root: false });
    const charge = wire.connect(port);
    const { ask } = await service(async (retry) => {
      await retry.execute(() => lastValueFrom(charge()));
      return retry.execute(async () => 'stored');
    });
    expect(await ask(asked)).toEqual({ status: 200, result: 'stored' });
  });

  it("leaves the service's own deadline to cut a write short", async () => {
    const cards = await callee(hang);
    const { ask } = await service(() => fetch(cards.url, POST), { propagation: { deadline: 400 } });
    expect((await ask(asked)).status).toBe(504);
  });
});

describe.each(platforms)("Envoy's clock on %s", (platform) => {
  it('starts when an upload has been received', async () => {
    const { url } = await service(
      (retry) => retry.execute(async ({ remainingMs }) => remainingMs),
      {},
      platform,
    );
    const headers = { [ENVOY]: '400', 'content-type': 'application/json' };
    const upload = request(url, { ...POST, headers });
    const answered = new Promise<any>((resolve) => upload.on('response', resolve));
    upload.write('{"photo":');
    await sleep(600);
    upload.end('"..."}');
    const { result } = JSON.parse(await text(await answered));
    expect(result).toBeGreaterThan(0);
    expect(result).toBeLessThanOrEqual(400);
  });
});

describe.each(platforms)('an app with no @Retryable, on %s', (platform) => {
  const steps = fc.array(
    fc.record({
      client: fc.constantFrom('fetch', 'axios', 'node:http', 'got'),
      method: fc.constantFrom('GET', 'POST', 'PUT', 'DELETE', 'PATCH'),
      answer: fc.constantFrom(200, 200, 200, 404, 429, 500, 503),
      takesMs: fc.constantFrom(0, 0, 15),
      handled: fc.boolean(),
    }),
    { minLength: 1, maxLength: 4 },
  );
  const ms = fc.constantFrom('0', '1', '10', '25', '60000', '-1', 'soon');
  const headers = fc.record(
    {
      [DEADLINE]: ms,
      [ENVOY]: ms,
      'grpc-timeout': fc.constantFrom('1n', '5m', '20m', '1H'),
      'retry-not-allowed': fc.constantFrom('true', 'TRUE', 'false'),
    },
    { requiredKeys: [] },
  );

  it('answers and acts the same with and without forRoot(), whatever its callers send', async () => {
    const plain = await callee((response, received, count) => {
      const [, code, takesMs] = received.url.split('/').map(Number);
      return after(takesMs, status(code))(response, received, count);
    });
    const handle: Handle = async (_, { headers }) => {
      const outcomes: string[] = [];
      for (const { client, method, answer, takesMs, handled } of JSON.parse(headers.steps)) {
        const sent = clients[client](`${plain.url}${answer}/${takesMs}`, { method }).then(
          () => 'ok',
        );
        outcomes.push(await (handled ? sent.catch((error) => error.message) : sent));
      }
      return outcomes;
    };
    const apps = [await service(handle, false, platform), await service(handle, {}, platform)];
    await fc.assert(
      fc.asyncProperty(steps, headers, async (steps, headers) => {
        const seen: unknown[] = [];
        for (const { ask } of apps) {
          const answer = await ask({ ...headers, steps: JSON.stringify(steps) });
          const effects = plain.received
            .splice(0)
            .map((each) => [each.method, each.url, each.body]);
          seen.push({ answer, effects });
        }
        expect(seen[1]).toEqual(seen[0]);
      }),
      { seed: 7, numRuns: 40 },
    );
  });
});
