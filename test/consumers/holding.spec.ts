import { setTimeout as sleep } from 'node:timers/promises';
import { Transport } from '@nestjs/microservices';
import { CircuitOpenError, Retryable, RetryContext } from 'nestjs-retryable';
import { MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { concatMap, of } from 'rxjs';
import { freePort } from '../support/free-port.js';
import {
  byId,
  clientOf,
  eventually,
  outage,
  range,
  sorted,
  startConsumer,
  type Setup,
} from './consumer-app.js';
import { consumerContract } from './consumer-contract.js';

// The rules that are the same on every transport, on the one that needs no broker.

const newSource = async () => ({
  pattern: 'order',
  transport: Transport.TCP,
  options: { host: '127.0.0.1', port: await freePort(), maxConcurrentMessages: 0 },
});

async function start(setup: Setup) {
  const source = await newSource();
  return { ...(await startConsumer(source, setup)), ...clientOf(source) };
}

const guarded = (options = {}) => Retryable({ dependency: 'stock', ...options });

consumerContract({ newSource, keepsMessages: false });

describe('with an open circuit', () => {
  async function startOpen(setup: Setup) {
    const consumer = await start(setup);
    consumer.retry().forceOpen('stock');
    return { ...consumer, mend: () => consumer.retry().release('stock') };
  }

  it('holds events in the order of their arrival, even with retries switched off', async () => {
    const { emit, runs, mend, retry } = await startOpen({ decorators: [guarded()] });
    retry().disableRetries();
    await emit(...range(20));
    await sleep(200);
    expect(runs).toEqual([]);
    mend();
    await eventually(() => expect(runs).toEqual(range(20)));
  });

  it('holds a call beneath the handler in its place, so that a catch never sees the refusal', async () => {
    const caught: unknown[] = [];
    const { emit, runs, done, mend } = await startOpen({
      decorators: [byId()],
      beneath: [guarded()],
      work: (_, __, call) => call(() => {}).catch((error) => caught.push(error)),
    });
    await emit(1);
    await sleep(200);
    mend();
    await eventually(() => expect(done).toEqual([1]));
    expect({ runs, caught }).toEqual({ runs: [1], caught: [] });
  });

  it('holds the handler instead, if the wait would run into its attemptTimeout', async () => {
    const { emit, runs, done, mend } = await startOpen({
      decorators: [Retryable({ maxAttempts: 2, attemptTimeout: 100 })],
      beneath: [guarded()],
      work: (_, __, call) => call(() => {}),
    });
    await emit(1);
    await eventually(() => expect(runs.length).toBeGreaterThan(3));
    mend();
    await eventually(() => expect(done).toEqual([1]));
  });

  it('does not run a handler again that has written', async () => {
    const { emit, runs, logs } = await startOpen({
      decorators: [Retryable({ attemptTimeout: '5s' })],
      beneath: [guarded()],
      work(_, __, call) {
        RetryContext.markWrite();
        return call(() => {});
      },
    });
    await emit(1);
    await eventually(() => expect(logs.join()).toContain('a repeat would not be safe'));
    expect(runs).toEqual([1]);
  });

  it("holds a call that follows the first value of the handler's Observable", async () => {
    const steps: number[] = [];
    const { emit, mend } = await startOpen({
      decorators: [Retryable()],
      beneath: [guarded()],
      work: (_, __, call) =>
        of(1, 2).pipe(
          concatMap(async (step) => (step === 1 ? steps.push(1) : call(() => steps.push(2)))),
        ),
    });
    await emit(1);
    await eventually(() => expect(steps).toEqual([1]));
    await sleep(200);
    mend();
    await eventually(() => expect(steps).toEqual([1, 2]));
  });

  it('looks ever less often at a failover list that refuses', async () => {
    let looks = 0;
    const dependency = () => (looks++, ['stock', 'spare']);
    const { emit, done, mend, retry } = await startOpen({
      decorators: [guarded({ dependency })],
      beneath: [guarded()],
    });
    await retry().execute(() => {}, { dependency: 'spare' });
    retry().forceOpen('spare');
    await emit(1);
    await sleep(2000);
    expect(looks).toBeLessThan(30);
    mend();
    await eventually(() => expect(done).toEqual([1]));
  });

  it('lets a fallback beneath the handler answer', async () => {
    const { emit, done } = await startOpen({
      decorators: [Retryable()],
      beneath: [guarded({ fallback: () => 'cached' })],
      work: (_, __, call) => call(() => {}),
    });
    await emit(1);
    await eventually(() => expect(done).toEqual([1]));
  });

  it.each([
    ['a handler with none of the decorators', { decorators: [] }],
    ['a request', { decorators: [Retryable()], isRequest: true }],
  ])('refuses the calls of %s at once', async (_, setup: Setup) => {
    const caught: unknown[] = [];
    const { emit, send } = await startOpen({
      ...setup,
      beneath: [guarded()],
      work: (_, __, call) => call(() => {}).catch((error) => caught.push(error)),
    });
    await (setup.isRequest ? send(1) : emit(1));
    await eventually(() => expect(caught).toEqual([expect.any(CircuitOpenError)]));
  });

  it('holds 10,000 messages that the broker has forgotten, and gives further ones to the fallback', async () => {
    const givenUp: number[] = [];
    const { emit, done, logs, mend } = await startOpen({
      decorators: [guarded({ fallback: (_, { id }) => void givenUp.push(id) })],
    });
    await emit(...range(10_002));
    await eventually(() => expect(givenUp).toEqual([10_000, 10_001]));
    expect(logs.join()).toContain('10000 messages are held back');
    mend();
    await eventually(() => expect(done).toHaveLength(10_000));
  });
});

it('gives up a message that alone keeps the circuit open', async () => {
  const givenUp: number[] = [];
  const { emit, runs } = await start({
    decorators: [
      Retryable({
        backoff: 1,
        circuitBreaker: { minimumCalls: 1, openFor: 10 },
        fallback: (_, { id }) => void givenUp.push(id),
      }),
    ],
    work: () => Promise.reject(outage()),
  });
  await emit(1);
  await eventually(() => expect(givenUp).toEqual([1]));
  expect(runs).toHaveLength(23);
});

it("gives up no message at the start of an outage, while a busy spell's successes keep the circuit closed", async () => {
  const givenUp: number[] = [];
  let upAt: number | undefined;
  const { emit, done } = await start({
    decorators: [
      Retryable({
        backoff: 50,
        circuitBreaker: true,
        fallback: (_, { id }) => void givenUp.push(id),
      }),
    ],
    work(id) {
      if (id >= 300 && Date.now() < (upAt ??= Date.now() + 500)) throw outage();
    },
  });
  await emit(...range(303));
  await eventually(() => expect(done.length + givenUp.length).toBe(303));
  expect(givenUp).toEqual([]);
});

it('gives a message that fails alone only its maxAttempts', async () => {
  const givenUp: number[] = [];
  const fallback = (_: unknown, { id }) => void givenUp.push(id);
  const { emit, runs } = await start({
    decorators: [Retryable({ backoff: 1, circuitBreaker: true, fallback })],
    work: () => Promise.reject(outage()),
  });
  await emit(1);
  await eventually(() => expect(givenUp).toEqual([1]));
  expect(runs).toHaveLength(3);
});

it('waits for the retry budget, where another call would stop', async () => {
  const failed = new Set<number>();
  const { emit, done } = await start({
    decorators: [Retryable({ maxAttempts: 2, backoff: 1, budget: { burst: 1, perSecond: 20 } })],
    async work(id) {
      await sleep(50);
      if (!failed.has(id) && failed.add(id)) throw outage();
    },
  });
  await emit(...range(10));
  await eventually(() => expect(sorted(done)).toEqual(range(10)));
});

it('frees its slot for a call beneath it that needs one of the same bulkhead', async () => {
  const limited = () => guarded({ bulkhead: { maxConcurrent: 2 } });
  const { emit, done } = await start({
    decorators: [limited()],
    beneath: [limited()],
    async work(_, __, call) {
      await sleep(5);
      await call(() => {});
    },
  });
  await emit(...range(6));
  await eventually(() => expect(sorted(done)).toEqual(range(6)));
});

it('spends no attempt of a @Retryable above on the wait for a duplicate', async () => {
  const givenUp: number[] = [];
  let failures = 1;
  const { emit, done } = await start({
    decorators: [
      Retryable({ maxAttempts: 1, fallback: (_, { id }) => void givenUp.push(id) }),
      byId(),
    ],
    async work() {
      await sleep(400);
      if (failures-- > 0) throw outage();
    },
  });
  await emit(1, 1);
  await eventually(() => expect(done).toEqual([1]));
  expect(givenUp).toEqual([1]);
});

it('holds an event while the idempotency store is down', async () => {
  const store = new MemoryIdempotencyStore();
  const put = store.put.bind(store);
  let failures = 3;
  store.put = (...args) => (failures-- > 0 ? Promise.reject(outage()) : put(...args));
  const { emit, done } = await start({ decorators: [byId()], store });
  await emit(1);
  await eventually(() => expect(done).toEqual([1]));
});

describe('in a shutdown', () => {
  it('works off what a bulkhead has held back', async () => {
    const { emit, runs, done, close } = await start({
      decorators: [Retryable({ bulkhead: { maxConcurrent: 1 } })],
      work: () => sleep(30),
    });
    await emit(...range(10));
    await eventually(() => expect(runs.length).toBeGreaterThan(1));
    await close();
    expect(sorted(done)).toEqual(range(10));
  });

  it('gives the fallback a message whose circuit will not close in time', async () => {
    const givenUp: number[] = [];
    const { emit, runs, close } = await start({
      decorators: [
        Retryable({
          backoff: 1,
          circuitBreaker: { minimumCalls: 1, openFor: '1h' },
          fallback: (_, { id }) => void givenUp.push(id),
        }),
      ],
      work: () => Promise.reject(outage()),
    });
    await emit(1);
    await eventually(() => expect(runs).toEqual([1]));
    await sleep(50);
    await close();
    expect({ runs, givenUp }).toEqual({ runs: [1], givenUp: [1] });
  });
});

it("waits for another dependency's bulkhead in its place, when the handler has written", async () => {
  const { emit, runs, done } = await start({
    decorators: [guarded({ circuitBreaker: true, bulkhead: { maxConcurrent: 4, maxQueue: 0 } })],
    beneath: [Retryable({ dependency: 'mail', bulkhead: { maxConcurrent: 1, maxQueue: 0 } })],
    work(_, __, call) {
      RetryContext.markWrite();
      return call(() => sleep(30));
    },
  });
  await emit(...range(8));
  await eventually(() => expect(sorted(done)).toEqual(range(8)));
  expect(runs).toHaveLength(8);
});

it('has a duplicate wait at an @Idempotent method beneath the handler, and run if the first fails', async () => {
  let charges = 0;
  const { emit, done } = await start({
    decorators: [Retryable({ maxAttempts: 1 })],
    beneath: [byId({ key: () => 'charge', fingerprint: () => '' })],
    work: (_, __, call) =>
      call(async () => {
        if (++charges === 1) throw await sleep(300, outage());
      }),
  });
  await emit(1, 2);
  await eventually(() => expect(done).toEqual([2]));
  expect(charges).toBe(2);
});

it('does not have an @Idempotent method wait for its own key', async () => {
  const caught: any[] = [];
  const { emit, done } = await start({
    decorators: [Retryable()],
    beneath: [byId({ key: () => 'charge', fingerprint: () => '' })],
    work: (_, __, call) => call(() => call(() => {}).catch((error) => void caught.push(error))),
  });
  await emit(1);
  await eventually(() => expect(done).toEqual([1]));
  expect(caught).toMatchObject([{ reason: 'inProgress' }]);
});
