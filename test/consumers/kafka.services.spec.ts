import { setTimeout as sleep } from 'node:timers/promises';
import { KafkaRetriableException, Transport } from '@nestjs/microservices';
import { Kafka, logLevel } from 'kafkajs';
import { Retryable } from 'nestjs-retryable';
import { startKafka } from '../support/kafka-server.js';
import {
  byId,
  clientOf,
  eventually,
  newName,
  outage,
  startConsumer,
  type Setup,
  type Source,
} from './consumer-app.js';
import { consumerContract } from './consumer-contract.js';

let server: Awaited<ReturnType<typeof startKafka>>;
beforeAll(async () => void (server = await startKafka()));
afterAll(() => server.stop());

function newSource(options = {}, pattern = newName()): Source {
  return {
    pattern,
    transport: Transport.KAFKA,
    options: {
      client: { brokers: [server.url], logLevel: logLevel.NOTHING },
      consumer: {
        groupId: newName(),
        sessionTimeout: 6000,
        heartbeatInterval: 1000,
        maxWaitTimeInMs: 100,
      },
      subscribe: { fromBeginning: true },
      ...options,
    },
    wrap: (value) => ({ key: 'one partition', value }),
  };
}

async function start(setup: Setup, options = {}) {
  const source = newSource(options);
  return { source, ...(await startConsumer(source, setup)), ...clientOf(source) };
}

/** How many messages the group has committed. */
async function committed({ pattern, options }: Source): Promise<number> {
  const admin = new Kafka(options.client).admin();
  await admin.connect();
  try {
    const groupId = `${options.consumer.groupId}-server`;
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [pattern] });
    return Math.max(0, ...partitions.map(({ offset }) => Number(offset)));
  } finally {
    await admin.disconnect();
  }
}

consumerContract({ newSource, keepsMessages: true });

it('keeps its session through two waits of 4.5 s, so that the effect happens once', async () => {
  let failures = 2;
  const { source, emit, runs, done } = await start({
    decorators: [Retryable({ backoff: () => 4500 })],
    work() {
      if (failures-- > 0) throw outage();
    },
  });
  await emit(1, 2);
  await eventually(async () => expect(await committed(source)).toBe(2));
  expect({ runs, done }).toEqual({ runs: [1, 1, 1, 2], done: [1, 2] });
}, 60_000);

it.each([
  ['@EventPattern', false],
  ['@MessagePattern', true],
])(
  'moves a poison message to a topic of its own after its attempts, with %s',
  async (_, isRequest) => {
    const { source, emit, runs, done, logs } = await start({
      decorators: [Retryable({ backoff: 1 })],
      isRequest,
      work(id, context) {
        context.getMessage().value.changed = true;
        if (id === 1) throw new Error();
      },
    });
    await emit(1, 2);
    await eventually(() => expect(done).toEqual([2]));
    expect(runs).toEqual([1, 1, 1, 2]);
    expect(logs.join()).toMatch(
      /The message at offset 0 of \w+, partition \d, is moved to \w+\.dead/,
    );

    const dead: any[] = [];
    await startConsumer(newSource({}, `${source.pattern}.dead`), {
      decorators: [],
      work: (_, context) => dead.push(context.getMessage()),
    });
    await eventually(() => expect(dead).toHaveLength(1));
    expect([dead[0].key, dead[0].value]).toEqual(['one partition', { id: 1 }]);
    expect(dead[0].headers['retry-group']).toBe(`${source.options.consumer.groupId}-server`);
  },
  60_000,
);

it.each([
  ['an outage', outage],
  ['a KafkaRetriableException', () => new KafkaRetriableException('again')],
])("keeps a message after %s, without kafkajs's retries on top of its own", async (_, error) => {
  const { source, emit, runs, close } = await start({
    decorators: [Retryable({ backoff: 1 })],
    work: () => Promise.reject(error()),
  });
  await emit(1, 2);
  await eventually(() => expect(runs).toHaveLength(3));
  await sleep(2000);
  await close();
  expect(runs).toEqual([1, 1, 1]);
  expect(await committed(source)).toBe(0);
});

it('commits for a handler that cannot, with autoCommit off', async () => {
  const { source, emit, runs } = await start(
    { decorators: [byId()], takesContext: false },
    { run: { autoCommit: false } },
  );
  await emit(1, 2, 1);
  await eventually(async () => expect(await committed(source)).toBe(3));
  expect(runs).toEqual([1, 2]);
});

it('gives up a wait when the group rebalances, and the message runs once afterwards', async () => {
  let failures = 1;
  const setup = () => ({
    decorators: [Retryable({ backoff: '1m' })],
    work() {
      if (failures-- > 0) throw outage();
    },
  });
  const first = await start(setup());
  await first.emit(1);
  await eventually(() => expect(first.runs).toEqual([1]));
  const second = await startConsumer(first.source, setup());
  await eventually(async () => expect(await committed(first.source)).toBe(1), 50_000);
  expect([...first.done, ...second.done]).toEqual([1]);
}, 90_000);
