import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Scope, UseInterceptors } from '@nestjs/common';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';
import { Retryable, RetryContext } from 'nestjs-retryable';
import { concatMap, of, timeout } from 'rxjs';
import { startRabbitMq } from '../support/rabbitmq-server.js';
import type { TestServer } from '../support/server-process.js';
import {
  ack,
  byId,
  clientOf,
  eventually,
  nack,
  outage,
  sorted,
  startConsumer,
  type Setup,
} from './consumer-app.js';
import { countsOf, newQueue } from './rabbitmq-queue.js';

// Handlers that are more than one async method which acks its own message, on RabbitMQ.

let server: TestServer;
beforeAll(async () => void (server = await startRabbitMq()), 120_000);
afterAll(() => server.stop());

async function start(setup: Setup, controllers: any[] = []) {
  const source = await newQueue(server.url);
  const imports = [{ module: class Others {}, controllers }];
  const consumer = await startConsumer(source, { ...setup, imports });
  async function ends(counts = {}) {
    await consumer.close();
    const expected = { ready: 0, dead: 0, ...counts };
    await eventually(async () => expect(await countsOf(source)).toEqual(expected), 3000);
  }
  return { source, ends, ...consumer, ...clientOf(source) };
}

function failingOnce() {
  let failed = false;
  return () => {
    if (!failed) throw ((failed = true), outage());
  };
}

/** A further handler of the same pattern. */
function sibling(work: (context: any) => unknown) {
  @Controller()
  class Sibling {
    @EventPattern('order')
    async handle(@Payload() _: unknown, @Ctx() context: unknown) {
      await work(context);
    }
  }
  return Sibling;
}

describe('a handler keeps its retries when its message is acked', () => {
  it('by another handler of the pattern', async () => {
    const { emit, done, ends } = await start(
      { decorators: [Retryable({ backoff: 50 })], work: failingOnce() },
      [sibling(ack)],
    );
    await emit(1);
    await eventually(() => expect(done).toEqual([1]));
    await ends();
  });

  it('by an interceptor, on arrival', async () => {
    const early = { intercept: (host, next) => (ack(host.getArgByIndex(1)), next.handle()) };
    const { emit, done, ends } = await start({
      decorators: [UseInterceptors(early), Retryable({ backoff: 1 })],
      work: failingOnce(),
    });
    await emit(1);
    await eventually(() => expect(done).toEqual([1]));
    await ends();
  });

  it("by a later message's allUpTo", async () => {
    const { emit, done, ends } = await start({
      decorators: [Retryable({ backoff: 10, maxAttempts: Infinity })],
      work(id, context) {
        if (id === 2) context.getChannelRef().ack(context.getMessage(), true);
        else if (!done.includes(2)) throw outage();
      },
    });
    await emit(1, 2);
    await eventually(() => expect(sorted(done)).toEqual([1, 2]));
    await ends();
  });
});

it.each<[string, (context: unknown) => unknown]>([
  ['nacks', (context) => nack(context, true)],
  ['takes the channel and fails', (context: any) => (context.getChannelRef(), failingOnce()())],
])('does not run an @Idempotent handler again because another one %s', async (_, fail) => {
  let deliveries = 0;
  const { emit, runs, ends } = await start({ decorators: [byId()], work: () => sleep(20) }, [
    sibling((context) => (++deliveries === 1 ? fail(context) : ack(context))),
  ]);
  await emit(1);
  await eventually(() => expect(deliveries).toBe(2));
  await ends();
  expect(runs).toEqual([1]);
});

it("does not lose a failed message to a later one's allUpTo", async () => {
  const fail = failingOnce();
  const { emit, done, logs, ends } = await start({
    decorators: [byId()],
    work(id, context) {
      if (id === 1) fail();
      else context.getChannelRef().ack(context.getMessage(), true);
    },
  });
  await emit(1);
  await eventually(() => expect(logs.join()).toContain('will be delivered again'));
  await emit(2);
  await eventually(() => expect(sorted(done)).toEqual([1, 2]));
  await ends();
});

describe("a method that outlasts an interceptor's timeout", () => {
  const impatient = () =>
    UseInterceptors({ intercept: (_, next) => next.handle().pipe(timeout(50)) });

  it.each<[string, () => Setup]>([
    ['succeeds', () => ({ decorators: [impatient(), byId()], work: () => sleep(1500) })],
    [
      'acks',
      () => ({
        decorators: [impatient(), Retryable()],
        work: (_, context) => sleep(1500).then(() => ack(context)),
      }),
    ],
  ])('runs once if it then %s', async (_, setup) => {
    const { emit, runs, done, ends } = await start(setup());
    await emit(1);
    await eventually(() => expect(done).toEqual([1]));
    await ends();
    expect(runs).toEqual([1]);
  });

  it('runs again if it then fails', async () => {
    const fail = failingOnce();
    const { emit, runs, done, ends } = await start({
      decorators: [impatient(), byId()],
      work: () => sleep(200).then(fail),
    });
    await emit(1);
    await eventually(() => expect(done).toEqual([1]));
    await ends();
    expect(runs).toEqual([1, 1]);
  });
});

it('leaves the ack to a handler that settles later, through a channel that it has kept', async () => {
  let channel: any;
  const batch: unknown[] = [];
  const { emit, done, ends } = await start({
    decorators: [Retryable()],
    work(_, context) {
      channel ??= context.getChannelRef();
      batch.push(context.getMessage());
    },
  });
  await emit(1, 2, 3);
  await eventually(() => expect(done).toHaveLength(3));
  for (const message of batch) channel.nack(message, false, false);
  await ends({ dead: 3 });
});

it('does not deliver a message again whose Observable has written after its first value', async () => {
  const { source, emit, runs } = await start({
    decorators: [Retryable({ backoff: 1 })],
    work: (_, __, call) =>
      of(1, 2).pipe(
        concatMap((step) =>
          call(() => {
            if (step === 2) throw (RetryContext.markWrite(), outage());
          }),
        ),
      ),
    beneath: [Retryable({ backoff: 1 })],
  });
  await emit(1);
  await eventually(async () => expect(await countsOf(source)).toEqual({ ready: 0, dead: 1 }));
  expect(runs).toEqual([1]);
});

it('acks the duplicates of a request-scoped controller that inherits its handler', async () => {
  const handled: unknown[] = [];
  class Base {
    @byId()
    @EventPattern('order')
    async handle(@Payload() { id }, @Ctx() context: unknown) {
      handled.push(id);
      ack(context);
    }
  }
  @Controller({ scope: Scope.REQUEST })
  class Scoped extends Base {}

  const { emit, done, ends } = await start({ decorators: [] }, [Scoped]);
  await emit(1, 1, 2);
  await eventually(() => expect(done).toHaveLength(3));
  await eventually(() => expect(handled).toEqual([1, 2]));
  await ends();
});

it('frees two messages that each wait for the slot that the other has', async () => {
  const bulkhead = { maxConcurrent: 1, maxQueue: 0 };
  const within = (dependency: string, step: () => unknown) =>
    retry().execute(step, { dependency, bulkhead });
  const { emit, runs, done, retry, ends } = await start({
    decorators: [Retryable()],
    work: (id) =>
      within(id, async () => {
        await eventually(() => expect(runs.length).toBeGreaterThan(1));
        await within(id === 'stock' ? 'mail' : 'stock', () => {});
      }),
  });
  await emit('stock', 'mail');
  await eventually(() => expect(done).toHaveLength(2), 90_000);
  await ends();
}, 120_000);
