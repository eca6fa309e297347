import { BulkheadFullError, CircuitOpenError } from 'nestjs-retryable';
import { broken, entryPoints, NAME } from '../support/entry-points.js';
import { advance, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf, taking } from './observe.js';

useFakeTime();

describe.each(entryPoints)(
  'a call within a call to one dependency, through $entry',
  ({ start }) => {
    it('is part of the probe, so that the circuit can close', async () => {
      const { call, metrics } = await start({
        maxAttempts: 1,
        circuitBreaker: { minimumCalls: 1 },
      });
      watch(call(broken()));
      await advance(5000);
      const probe = watch(call(() => call(() => call(taking(10)))));
      const stranger = watch(call(taking(10)));
      await advance(10);
      expect(probe).toEqual({ value: 1, at: 5010 });
      expect(stranger.error).toBeInstanceOf(CircuitOpenError);
      expect(stateOf(metrics).breaker!.state).toBe('closed');
    });

    it('is refused when the circuit has opened since the outer call began', async () => {
      const { call } = await start({ maxAttempts: 1, circuitBreaker: { minimumCalls: 1 } });
      const outer = watch(call(() => sleep(10).then(() => call(taking(10)))));
      watch(call(broken()));
      await advance(10);
      expect(outer.error).toBeInstanceOf(CircuitOpenError);
    });

    it('queues for a slot while one can still come free', async () => {
      const { call, metrics } = await start({ bulkhead: { maxConcurrent: 2, maxQueue: 10 } });
      const work = taking(10);
      for (let round = 0; round < 2; round++) {
        watch(call(() => Promise.all(repeat(3, () => call(work)))));
        await advance(100);
      }
      expect(work.times).toEqual([0, 10, 20, 100, 110, 120]);
      expect(metrics.get(NAME).successes).toBe(8);
    });

    it('gets a slot before the calls that have none yet, which would stall it too', async () => {
      const { call, metrics } = await start({ bulkhead: { maxConcurrent: 10, maxQueue: 100 } });
      const outers = repeat(100, () => watch(call(() => sleep(10).then(() => call(taking(10))))));
      await advance(5000);
      expect(outers.filter(({ value }) => value === 1).length).toBeGreaterThanOrEqual(85);
      expect(stateOf(metrics).bulkhead).toMatchObject({ running: 0, waiting: 0 });
    });

    it.each([
      ['a slot', false as const],
      ['the rate limit', { limit: 3, per: 50, maxWait: '1m' }],
    ])('is refused, not deadlocked, when every slot waits for %s', async (_, rateLimit) => {
      const { call, metrics } = await start({
        rateLimit,
        bulkhead: { maxConcurrent: 2, maxQueue: 20 },
      });
      const outers = repeat(6, () => watch(call(() => sleep(10).then(() => call(taking(10))))));
      await advance(5000);
      expect(metrics.get(NAME).inFlight).toBe(0);
      expect(outers[0].value).toBe(1);
      expect(outers[1].error).toBeInstanceOf(BulkheadFullError);
      expect(stateOf(metrics).bulkhead).toMatchObject({ running: 0, waiting: 0 });
    });
  },
);
