import { setTimeout as sleep } from 'node:timers/promises';
import { Retryable } from 'nestjs-retryable';
import {
  byId,
  clientOf,
  eventually,
  outage,
  range,
  sorted,
  startConsumer,
  type Setup,
  type Source,
} from './consumer-app.js';

interface Transport {
  newSource: () => Source | Promise<Source>;
  /** Whether the broker sends a message again unless it is settled. */
  keepsMessages: boolean;
  /** Checks that the broker has nothing left to deliver, once the consumer has closed. */
  expectEmpty?: (source: Source) => Promise<void>;
}

const BREAKER = { minimumCalls: 2, openFor: 200 };

/** What a decorated event handler does on every transport. */
export function consumerContract({ newSource, keepsMessages, expectEmpty }: Transport) {
  async function start(setup: Setup) {
    const source = await newSource();
    const consumer = await startConsumer(source, setup);
    const handles = async (ids: number[]) => {
      await eventually(() => expect(sorted(consumer.done)).toEqual(ids));
      await consumer.close();
      expect(sorted(consumer.done)).toEqual(ids);
      await expectEmpty?.(source);
    };
    return { source, handles, ...consumer, ...clientOf(source) };
  }

  it('runs a duplicate that arrives while the first run is going to fail, and no other', async () => {
    let failures = 1;
    const { emit, runs, handles } = await start({
      decorators: [byId()],
      async work() {
        await sleep(100);
        if (failures-- > 0) throw outage();
      },
    });
    await emit(1, 1, 1);
    await eventually(() => expect(runs).toEqual([1, 1]));
    // The broker sends the one that failed again.
    await sleep(keepsMessages ? 1500 : 300);
    await emit(2);
    await handles([1, 2]);
    expect(runs).toEqual([1, 1, 2]);
  });

  it('holds the backlog back while the circuit is open, and handles all of it afterwards', async () => {
    const givenUp: unknown[] = [];
    let upAt: number | undefined;
    const fallback = (_: unknown, message: unknown) => void givenUp.push(message);
    const { emit, runs, handles } = await start({
      decorators: [
        Retryable({ backoff: 10, circuitBreaker: BREAKER, totalTimeout: '1500ms', fallback }),
      ],
      work() {
        if (Date.now() < (upAt ??= Date.now() + 2000)) throw outage();
      },
    });
    await emit(...range(300));
    await handles(range(300));
    expect(givenUp).toEqual([]);
    expect(runs.length).toBeLessThan(keepsMessages ? 350 : 650);
  });

  it('holds messages back at a full limit, also one beneath the handler', async () => {
    let [running, most] = [0, 0];
    const { emit, runs, handles } = await start({
      decorators: [byId(), Retryable({ bulkhead: { maxConcurrent: 2 } })],
      beneath: [Retryable({ rateLimit: { limit: 10, per: 100 } })],
      async work(_, __, call) {
        most = Math.max(most, ++running);
        await call(() => sleep(2));
        running--;
      },
    });
    await emit(...range(40));
    await handles(range(40));
    expect(runs).toHaveLength(40);
    expect(most).toBeLessThanOrEqual(2);
  });

  describe.each([
    ['close()', false],
    ['the shutdown hooks', true],
  ])('in a deploy during a wait, begun by %s', (_, hybrid) => {
    const givenUp: unknown[] = [];
    const decorators = () => [
      byId(),
      Retryable({ backoff: '1m', fallback: (_, { id }) => void givenUp.push(id) }),
    ];
    beforeEach(() => void givenUp.splice(0));

    if (keepsMessages) {
      it('leaves the message to the next consumer', async () => {
        const work = () => Promise.reject(outage());
        const { source, emit, runs, close } = await start({
          decorators: decorators(),
          work,
          hybrid,
        });
        await emit(1);
        await eventually(() => expect(runs).toEqual([1]));
        await close();
        const next = await startConsumer(source, { decorators: decorators() });
        await eventually(() => expect(next.done).toEqual([1]));
        expect({ runs, givenUp }).toEqual({ runs: [1], givenUp: [] });
      });
    } else {
      it('gives each waiting call a last attempt, and then its fallback', async () => {
        let isUp = false;
        const { emit, runs, done, close } = await start({
          decorators: decorators(),
          hybrid,
          async work(id) {
            if (isUp) await sleep(50);
            if (!isUp || id === 2) throw outage();
          },
        });
        await emit(1, 2);
        await eventually(() => expect(runs).toEqual([1, 2]));
        isUp = true;
        await close();
        expect({ runs, done, givenUp }).toEqual({ runs: [1, 2, 1, 2], done: [1], givenUp: [2] });
      });
    }
  });
}
