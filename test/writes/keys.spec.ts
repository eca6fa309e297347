import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { Retryable, RetryContext, RetryService } from 'nestjs-retryable';
import {
  Idempotent,
  IdempotencyModule,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { eventually, startApp } from '../deferred/queue-app.js';
import { callee, inTurn, ok, status } from '../instrument/http-client/callee.js';
import { clients } from '../instrument/http-client/clients.js';
import { boot } from '../support/apps.js';
import { httpError } from '../support/entry-points.js';
import { startPglite } from '../support/pglite-server.js';

const post = async (url: string, key: string, header = 'Idempotency-Key') => {
  const response = await fetch(url, { method: 'POST', headers: { [header]: key } });
  if (!response.ok) throw httpError(response.status);
};

@Injectable()
class Calls {
  @Retryable({ backoff: 0 })
  async with(input: any, work: (input: any) => unknown) {
    await work(input);
  }

  @Retryable({ backoff: 0, idempotent: true })
  async declared(work: () => unknown) {
    await work();
  }

  @Retryable({ backoff: 0 })
  async keyFor(_input: unknown) {
    return RetryContext.current()!.idempotencyKey;
  }

  @Retryable({ maxAttempts: 1 })
  async charge(url: string) {
    await post(url, RetryContext.current()!.idempotencyKey);
  }
}

describe('a key from the arguments', () => {
  async function start() {
    const { app, metrics } = await boot({ providers: [Calls] });
    const { url, received } = await callee(status(500));
    const sent = () => received.map(({ headers }) => headers['idempotency-key']);
    return { calls: app.get(Calls), metrics, url, received, sent };
  }

  it.each([
    ['an argument', 'k1', (key) => key],
    ['a field of one', { key: 'k1' }, ({ key }) => key],
    ['an item of one', ['k0', 'k1'], (keys) => keys[1]],
  ])('is retried if it is %s', async (_, input, keyIn) => {
    const { calls, url, sent } = await start();
    await expect(calls.with(input, (given) => post(url, keyIn(given)))).rejects.toBeDefined();
    expect(sent()).toEqual(['k1', 'k1', 'k1']);
  });

  it.each(Object.keys(clients))('may be a webhook-id, sent by %s', async (name) => {
    const { calls, url, received } = await start();
    const send = (id) => clients[name](url, { method: 'POST', headers: { 'webhook-id': id } });
    await calls.with('msg_1', send).catch(() => {});
    expect(received).toHaveLength(3);
  });

  it.each([
    ['only contains an argument', 'k', (key) => `${key}-${randomUUID()}`],
    ['is empty', '', (key) => key],
    ['is two levels down', { order: { key: 'k1' } }, ({ order }) => order.key],
    ['is put into a field by each attempt', {}, (order) => (order.key = randomUUID())],
    ['is added to a list by each attempt', [], (keys) => keys[keys.push(randomUUID()) - 1]],
  ])('is sent once if it %s', async (_, input, keyIn) => {
    const { calls, metrics, url, received } = await start();
    const call = calls.with(input, (given) => post(url, keyIn(given)));
    await expect(call).rejects.toThrow('HTTP 500');
    expect(received).toHaveLength(1);
    expect(metrics.get('Calls.with').stopped.unsafeWrite).toBe(1);
  });

  it('lets a retry skip that write, and make another with a new key', async () => {
    const { calls } = await start();
    const { url, received } = await callee();
    await calls.with({ key: 'k1' }, async ({ key }) => {
      if (received.length > 0) return post(`${url}second`, randomUUID());
      await post(`${url}first`, key);
      throw httpError(503);
    });
    expect(received.map((each) => each.url)).toEqual(['/first', '/second']);
  });

  it('may be new on each attempt if it was turned away', async () => {
    const { calls } = await start();
    const { url, received } = await callee(inTurn(status(429), ok));
    await calls.with({}, (order) => post(url, (order.key = randomUUID())));
    expect(received).toHaveLength(2);
  });

  it('lets a retry go on to the next key', async () => {
    const { calls } = await start();
    const { url, received } = await callee(inTurn(status(500), ok));
    await calls.with(['a', 'b'], async (keys) => {
      for (const key of keys) await post(url, key);
      await post(url, randomUUID());
    });
    expect(received).toHaveLength(4);
  });

  it.each([
    ['has it too', 'k1', 2],
    ['may have made it', 'other', 1],
  ])('an enclosing call that %s', async (_, outerInput, runs) => {
    const { calls } = await start();
    const { url } = await callee();
    let count = 0;
    const outer = calls.with(outerInput, async () => {
      await calls.with('k1', (key) => post(url, key));
      if (++count === 1) throw httpError(503);
    });
    await outer.catch(() => {});
    expect(count).toBe(runs);
  });
});

describe('beneath an @Idempotent record', () => {
  @Injectable()
  class Orders {
    @Idempotent({ key: (id) => id })
    async place(_id: string, work: () => Promise<any>) {
      return work();
    }
  }

  /** A new app and store, as after a crash whose lease has run out. */
  async function run(id: string, work: (calls: Calls, retry: RetryService) => Promise<any>) {
    const store = new MemoryIdempotencyStore();
    const imports = [IdempotencyModule.forRoot({ store, scope: 'shared' })];
    const { app, retry } = await boot({ imports, providers: [Orders, Calls] });
    return app.get(Orders).place(id, () => work(app.get(Calls), retry));
  }

  it('a second run has the same keys, each for one call', async () => {
    const keys = (inputs) => (calls) => Promise.all(inputs.map((each) => calls.keyFor({ each })));
    const [a1, a2, b] = await run('7', keys(['a', 'a', 'b']));
    expect(new Set([a1, a2, b]).size).toBe(3);
    expect(await run('7', keys(['b', 'a', 'a']))).toEqual([b, a1, a2]);
    expect(await run('8', keys(['a']))).not.toEqual([a1]);
  });

  it('a retry between them does not change the keys', async () => {
    const keys: string[] = [];
    await run('7', (calls) =>
      calls.with(0, async () => {
        if (keys.push(await calls.keyFor(1), await calls.keyFor(1)) === 2) throw httpError(503);
      }),
    );
    expect(keys.slice(2)).toEqual(keys.slice(0, 2));
    expect(keys[0]).not.toBe(keys[1]);
  });

  it.each([
    ['a closure', (_, retry) => retry.execute(({ idempotencyKey }) => idempotencyKey)],
    ['a function', (calls) => calls.keyFor(() => 1)],
  ])('a call whose input is hidden in %s is never given the key of another', async (_, work) => {
    expect(await run('7', work)).not.toBe(await run('7', work));
  });

  it('a derived key does not make the retry around it safe', async () => {
    const { url, received } = await callee(status(500));
    await expect(run('7', (calls) => calls.with(0, () => calls.charge(url)))).rejects.toBeDefined();
    expect(received).toHaveLength(1);
  });
});

describe('with @Deferred', () => {
  let server;
  beforeAll(async () => {
    server = { ...(await startPglite()), options: { pollInterval: 25 } };
  }, 120_000);
  afterAll(() => server.stop());

  it('a webhook whose key is its argument is retried after a 503', async () => {
    const { url, received } = await callee(inTurn(status(503), ok));
    const { orders, reaches } = await startApp(server, { work: ({ id }) => post(url, id) });
    await orders.notify({ id: 'evt_1' });
    await eventually(() => expect(received).toHaveLength(2));
    await reaches();
  });

  it('a job that makes its own key in an argument is not retried', async () => {
    const { url, received } = await callee(status(503));
    const work = (event) => post(url, (event.id = randomUUID()));
    const { orders, deadLetter } = await startApp(server, { work });
    await orders.notify({});
    expect(await deadLetter()).toMatchObject({ reason: 'unsafeWrite' });
    expect(received).toHaveLength(1);
  });

  it("a nested call has the same key on each of a job's attempts", async () => {
    const keys: string[] = [];
    const work = async () => {
      if (keys.push(await app.get(Calls).keyFor('a')) === 1) throw httpError(503);
    };
    const { app, orders } = await startApp(server, { work, providers: [Calls] });
    await orders.notify();
    await eventually(() => expect(keys).toHaveLength(2));
    expect(keys[1]).toBe(keys[0]);
  });

  it('an idempotent method stores each of its jobs once, however often it runs', async () => {
    const setup = { providers: [Calls], module: { worker: false } };
    const { app, orders, reaches } = await startApp(server, setup);
    const storeTwo = async () => {
      await orders.notify('same');
      await orders.notify('same');
      throw httpError(503);
    };
    await expect(app.get(Calls).declared(storeTwo)).rejects.toBeDefined();
    await reaches({ waiting: 2 }, 1000);
    await expect(app.get(Calls).declared(storeTwo)).rejects.toBeDefined();
    await reaches({ waiting: 4 }, 1000);
  });
});
