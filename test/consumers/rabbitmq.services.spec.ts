import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { BadRequestException, UseGuards } from '@nestjs/common';
import type { Channel } from 'amqplib';
import { Retryable, RetryContext } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';
import { MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { startRabbitMq } from '../support/rabbitmq-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import {
  ack,
  byId,
  clientOf,
  eventually,
  nack,
  newName,
  outage,
  range,
  sorted,
  startConsumer,
  type Setup,
  type Source,
} from './consumer-app.js';
import { consumerContract } from './consumer-contract.js';
import { countsOf, newQueue, withChannel } from './rabbitmq-queue.js';

let server: TestServer;
/** The broker does not tell how many messages are unsettled, so acks are counted as they are sent. */
let acks: jest.Spied<Channel['ack']>;

beforeAll(async () => {
  server = await startRabbitMq();
  acks = await withChannel(server.url, async (confirming) =>
    jest.spyOn(Object.getPrototypeOf(Object.getPrototypeOf(confirming)), 'ack'),
  );
}, 120_000);
beforeEach(() => void acks.mockClear());
afterAll(() => server.stop());

const acked = (count: number) => eventually(() => expect(acks).toHaveBeenCalledTimes(count));
const expectEmpty = async (source: Source) =>
  expect(await countsOf(source)).toEqual({ ready: 0, dead: 0 });

async function start(setup: Setup, options = {}, hasDeadLetters = true) {
  const source = await newQueue(server.url, options, hasDeadLetters);
  const consumer = await startConsumer(source, setup);
  /** Closes the consumer, which gives back whatever it has not settled. */
  async function ends(counts = {}) {
    await consumer.close();
    const expected = { ready: 0, dead: 0, ...counts };
    await eventually(async () => expect(await countsOf(source)).toEqual(expected), 3000);
  }
  return { source, ends, ...consumer, ...clientOf(source) };
}

const failing =
  (times: number, makeError: () => unknown = outage) =>
  () => {
    if (times-- > 0) throw makeError();
  };

describe.each([
  ['manual', false],
  ['automatic', true],
])('with %s ack', (_, noAck) => {
  consumerContract({
    newSource: () => newQueue(server.url, { noAck }),
    keepsMessages: !noAck,
    expectEmpty,
  });
});

describe('a handler that settles its own messages', () => {
  it.each<[string, () => Setup]>([
    ['@Idempotent', () => ({ decorators: [byId()] })],
    ['@Idempotent and no RetryModule', () => ({ decorators: [byId()], withoutRetryModule: true })],
    ['@Retryable above', () => ({ decorators: [Retryable(), byId()] })],
    ['@Retryable below', () => ({ decorators: [byId(), Retryable()] })],
  ])('has its duplicates acked, with %s', async (_, setup) => {
    const work = (_: unknown, context: unknown) => sleep(30).then(() => ack(context));
    const { emit, runs, done, ends } = await start({ ...setup(), work }, { prefetchCount: 2 });
    await emit('a', 'a', 'a', 'b');
    await acked(4);
    expect(done).toEqual(['a', 'b']);
    await ends();
    expect(runs).toEqual(['a', 'b']);
  });

  it.each<[string, (context: unknown) => unknown]>([
    ['at once', (context) => nack(context, true)],
    [
      'and throws a permanent error',
      (context) => Promise.reject((nack(context, true), new BadRequestException())),
    ],
    [
      'after it has returned',
      (context: any) => {
        const channel = context.getChannelRef();
        setTimeout(() => channel.reject(context.getMessage()), 100);
      },
    ],
  ])('runs again when it requeues %s', async (_, requeue) => {
    let first = true;
    const { emit, runs, ends } = await start({
      decorators: [byId(), Retryable()],
      work: (_, context) => (first ? ((first = false), requeue(context)) : ack(context)),
    });
    await emit(1);
    await eventually(() => expect(runs).toEqual([1, 1]));
    await ends();
  });

  it('does not run again when it requeues after a write, and the message is set aside', async () => {
    const { source, emit, runs } = await start({
      decorators: [byId()],
      work(_, context) {
        RetryContext.markWrite();
        nack(context, true);
      },
    });
    await emit(1);
    await eventually(async () => expect(await countsOf(source)).toEqual({ ready: 0, dead: 1 }));
    expect(runs).toEqual([1]);
  });

  it('runs a message that its fallback has rejected, when that is sent again', async () => {
    const fallback = (_: unknown, __: unknown, context: unknown) => nack(context, false);
    const { source, emit, done, ends } = await start({
      decorators: [byId(), Retryable({ backoff: 1, fallback })],
      work: failing(3),
    });
    await emit(1);
    await eventually(async () => expect((await countsOf(source)).dead).toBe(1));
    await emit(1);
    await eventually(() => expect(done).toEqual([1]));
    await ends({ dead: 1 });
  });

  it('is not tried again once it has acked in a finally block, and keeps its channel', async () => {
    const fail = failing(1);
    const { emit, runs, done, logs, ends } = await start({
      decorators: [Retryable({ backoff: 1, fallback: (_, __, context) => nack(context, false) })],
      work(_, context) {
        try {
          fail();
        } finally {
          ack(context);
        }
      },
    });
    await emit(1);
    await eventually(() => expect(logs.join()).toContain('it had already acked or rejected'));
    await emit(2);
    await eventually(() => expect(done).toEqual([2]));
    await ends();
    expect(runs).toEqual([1, 2]);
  });

  it('may ack several at once, after it has returned', async () => {
    const { emit, done, ends } = await start({
      decorators: [byId()],
      work(id, context) {
        const channel = context.getChannelRef();
        if (id === 3) channel.ack(context.getMessage(), true);
      },
    });
    await emit(1, 2, 3, 1, 4);
    await eventually(() => expect(done).toEqual([1, 2, 3, 4]));
    await acked(2);
    await ends({ ready: 1 });
  });

  it('loses no message to a deploy, though it rejects on any error', async () => {
    const { emit, runs, ends } = await start({
      decorators: [byId()],
      beneath: [Retryable({ backoff: '1m' })],
      work: (_, context, call) => call(failing(1)).catch(() => nack(context, false)),
    });
    await emit(1);
    await eventually(() => expect(runs).toEqual([1]));
    await ends({ ready: 1 });
  });

  it('gets a last attempt in a deploy, once it has written', async () => {
    const { emit, runs, done, ends } = await start({
      decorators: [byId()],
      beneath: [Retryable({ backoff: '1m' })],
      work(_, __, call) {
        RetryContext.markWrite();
        return call(failing(1));
      },
    });
    await emit(1);
    await eventually(() => expect(runs).toEqual([1]));
    await ends();
    expect(done).toEqual([1]);
  });
});

describe('a message whose handler has failed', () => {
  const refuse = { canActivate: () => Promise.reject(new BadRequestException()) };

  it.each<[string, () => Setup, number]>([
    [
      'a permanent error',
      () => ({ decorators: [Retryable()], work: failing(9, () => new BadRequestException()) }),
      1,
    ],
    ['all its attempts', () => ({ decorators: [Retryable({ backoff: 1 })], work: failing(9) }), 3],
    [
      'an unknown error twice',
      () => ({ decorators: [byId()], work: failing(9, () => new Error()) }),
      2,
    ],
    ["a guard's refusal", () => ({ decorators: [UseGuards(refuse), Retryable()] }), 0],
    [
      'a write',
      () => ({ decorators: [byId()], work: () => (RetryContext.markWrite(), failing(1)()) }),
      1,
    ],
  ])('goes to the dead-letter queue after %s', async (_, setup, count) => {
    const { source, emit, runs, logs } = await start(setup());
    await emit(1);
    await eventually(async () => expect(await countsOf(source)).toEqual({ ready: 0, dead: 1 }));
    expect(runs).toHaveLength(count);
    expect(logs.join()).toContain('A message of order is given up');
  });

  it('is kept through an outage if there is no dead-letter queue, and moved to one if it is poison', async () => {
    const { emit, runs, logs, ends } = await start(
      {
        decorators: [Retryable({ backoff: 1 })],
        work: (id) => Promise.reject(id === 'poison' ? new Error() : outage()),
      },
      {},
      false,
    );
    await emit('sound', 'poison');
    await eventually(() => expect(logs.join()).toMatch(/deadLetterExchange/));
    await sleep(1500);
    expect(runs).toHaveLength(6);
    await ends({ ready: 1, dead: 1 });
  });

  it('is moved whole, with a backlog of its kind, to a queue that did not exist', async () => {
    const work = () => Promise.reject(new TypeError('a bad deploy'));
    const { source, runs, ends } = await start({ decorators: [Retryable()], work }, {}, false);
    const { queue } = source.options;
    const contentOf = (id: number) => JSON.stringify({ pattern: 'order', data: { id } });
    await withChannel(server.url, async (channel) => {
      await channel.deleteQueue(`${queue}.dead`);
      const options = { headers: { tenant: '7' }, expiration: 60_000 };
      for (const id of range(30)) channel.sendToQueue(queue, Buffer.from(contentOf(id)), options);
      await channel.waitForConfirms();
    });
    await acked(30);
    await ends({ dead: 30 });
    expect(runs).toEqual(range(30));
    const first: any = await withChannel(server.url, (channel) => channel.get(`${queue}.dead`));
    expect(String(first.content)).toBe(contentOf(0));
    expect(first.properties).toMatchObject({ headers: { tenant: '7' }, expiration: undefined });
  });

  it('waits, and does not run again, while it cannot be moved', async () => {
    const work = failing(1, () => new BadRequestException());
    const { source, emit, runs, logs, ends } = await start(
      { decorators: [Retryable()], work },
      {},
      false,
    );
    const dead = `${source.options.queue}.dead`;
    await withChannel(server.url, async (channel) => {
      await channel.deleteQueue(dead);
      await channel.assertQueue(dead, { exclusive: true });
      await emit(1, 2);
      await eventually(() => expect(logs.join()).toContain(`waits to be moved to ${dead}`));
      await acked(1);
    });
    await acked(2);
    await ends({ dead: 1 });
    expect(runs).toEqual([1, 2]);
  });

  it('is rejected if its key was used with other input', async () => {
    const { source, emit, emitRaw, runs } = await start({ decorators: [byId()] });
    await emit(1);
    await emitRaw({ id: 1, cents: 5 });
    await eventually(async () => expect((await countsOf(source)).dead).toBe(1));
    expect(runs).toEqual([1]);
  });
});

it('acks a request that it has answered, with a result, a replay or an error', async () => {
  const { send, runs, ends } = await start(
    {
      decorators: [byId()],
      isRequest: true,
      work: (id) => (id === 1 ? 'paid' : Promise.reject(outage())),
    },
    { prefetchCount: 1 },
  );
  expect([await send(1), await send(1)]).toEqual(['paid', 'paid']);
  await expect(send(2)).rejects.toBeDefined();
  await ends();
  expect(runs).toEqual([1, 2]);
});

it('acks a request that has expired only once', async () => {
  const { source, send, runs, ends } = await start({
    decorators: [Retryable()],
    isRequest: true,
    work: () => 'paid',
  });
  const id = 'an-expired-request';
  await withChannel(server.url, (channel) => {
    const body = Buffer.from(JSON.stringify({ id, pattern: source.pattern, data: { id: 1 } }));
    const headers = { 'retry-deadline-ms': '1000', 'retry-expires-at': `1 ${id}` };
    channel.sendToQueue(source.options.queue, body, {
      headers,
      replyTo: 'nobody',
      correlationId: id,
    });
    return channel.waitForConfirms();
  });
  await acked(1);
  await send(2);
  await ends();
  expect(runs).toEqual([2]);
  expect(acks).toHaveBeenCalledTimes(2);
});

it('leaves the messages of a handler with none of the decorators unsettled', async () => {
  const { emit, runs, ends } = await start({ decorators: [], work: failing(1) });
  await emit(1, 2);
  await eventually(() => expect(runs).toEqual([1, 2]));
  await ends({ ready: 2 });
});

it('runs a redelivery once the lease of a dead consumer has ended', async () => {
  const store = new MemoryIdempotencyStore();
  const put = store.put.bind(store);
  let isFirst = true;
  // The key is first claimed by another holder, who never renews it.
  store.put = async (id, expected, record, ttlMs) => {
    if (isFirst) await put(id, '', record.replace(/"holder":"/, '$&dead'), ttlMs);
    isFirst = false;
    return put(id, expected, record, ttlMs);
  };
  const { emit, done, ends } = await start({
    decorators: [Retryable({ attemptTimeout: 100 }), byId()],
    store,
  });
  await emit(1);
  await eventually(() => expect(done).toEqual([1]));
  await ends();
});

it('ends a wait when its channel is lost, and leaves the message to its redelivery', async () => {
  let channel: any;
  const fail = failing(1);
  const { emit, runs, done, ends } = await start({
    decorators: [byId(), Retryable({ backoff: '1m' })],
    work(_, context) {
      channel = context.getChannelRef();
      fail();
      ack(context);
    },
  });
  await emit(1);
  await eventually(() => expect(runs).toEqual([1]));
  channel.connection.stream.destroy(new Error('The link is down'));
  await eventually(() => expect(done).toEqual([1]));
  await ends();
  expect(runs).toEqual([1, 1]);
});

it("requeues a message that has been held for long, before the broker's timeout closes its channel", async () => {
  const intervals = jest.spyOn(globalThis, 'setInterval');
  const deliveries: boolean[] = [];
  const note = {
    canActivate: (host) =>
      deliveries.push(host.getArgByIndex(1).getMessage().fields.redelivered) > 0,
  };
  const { emit, done, retry, ends } = await start({
    decorators: [UseGuards(note), Retryable({ dependency: 'stock' })],
  });
  const [tenMinutesPass] = intervals.mock.calls.find(([, ms]) => ms === 600_000)!;
  intervals.mockRestore();
  retry().forceOpen('stock');
  await emit(1);
  await eventually(() => expect(deliveries).toEqual([false]));
  tenMinutesPass();
  tenMinutesPass();
  await eventually(() => expect(deliveries).toEqual([false, true]));
  retry().release('stock');
  await eventually(() => expect(done).toEqual([1]));
  await ends();
});

it('takes no more than 10,000 messages from a queue with no prefetch', async () => {
  const { source, retry, ends } = await start(
    { decorators: [Retryable({ dependency: 'stock' })] },
    { prefetchCount: 0 },
  );
  retry().forceOpen('stock');
  await withChannel(server.url, (channel) => {
    const body = Buffer.from(JSON.stringify({ pattern: source.pattern, data: {} }));
    for (let sent = 0; sent < 10_005; sent++) channel.sendToQueue(source.options.queue, body);
    return channel.waitForConfirms();
  });
  await eventually(async () => expect((await countsOf(source)).ready).toBe(5));
  await ends({ ready: 10_005 });
});

describe('@Deferred on a handler', () => {
  let redis: TestServer;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());
  const imports = () => [DeferredRetryModule.forRoot({ queue: newName(), redis: redis.url })];

  it('is refused at start-up if the handler takes @Ctx()', async () => {
    await expect(start({ decorators: [Deferred()], imports: imports() })).rejects.toThrow(
      /Orders.handle: @Deferred is on a handler that takes @Ctx\(\).*Remove that parameter/,
    );
  });

  it.each([
    ['manual', false],
    ['automatic', true],
  ])(
    'stores one job for each key through an outage of the queue, with %s ack',
    async (_, noAck) => {
      const { emit, done, logs, ends } = await start(
        {
          decorators: [byId(), Deferred({ backoff: 1 })],
          work: failing(1),
          takesContext: false,
          imports: imports(),
        },
        { noAck },
      );
      await emit(0, 0, 1);
      await eventually(() => expect(done).toHaveLength(2));
      await sleep(200);
      await redis.kill();
      await emit(2, 2, 3);
      await eventually(() => expect(logs.join()).toContain('The backend reports'));
      await sleep(1500);
      await redis.restart();
      await eventually(() => expect(sorted(done)).toEqual(range(4)));
      await acked(noAck ? 0 : 6);
      await ends();
    },
  );
});
