import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import fc from 'fast-check';
import { Retryable, type RetryableOptions } from 'nestjs-retryable';
import { defer, finalize, mergeMap, timer, type Observable } from 'rxjs';
import { boot } from '../support/apps.js';
import { httpError } from '../support/entry-points.js';
import { advance, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { stateOf } from './observe.js';

useFakeTime();

const between = (min: number, max: number) => fc.integer({ min, max });
const orOff = <T>(arbitrary: fc.Arbitrary<T>) => fc.oneof(fc.constant(false as const), arbitrary);

const policies = fc.record({
  maxAttempts: between(1, 4),
  backoff: between(0, 20),
  attemptTimeout: orOff(between(5, 40)),
  totalTimeout: orOff(between(20, 150)),
  hedge: orOff(fc.record({ after: between(1, 20) })),
  budget: fc.record({ burst: between(1, 12), perSecond: between(5, 100) }),
  circuitBreaker: fc.record({
    minimumCalls: between(1, 10),
    openFor: between(5, 60),
    probes: between(1, 2),
  }),
  bulkhead: fc.record({ maxConcurrent: between(1, 4), maxQueue: between(0, 6) }),
  rateLimit: fc.record({ limit: between(1, 8), per: between(5, 50), maxWait: between(0, 100) }),
});

/** An attempt that takes no time ends synchronously. */
const attempts = fc.record({
  takes: fc.oneof(fc.constant(0), between(1, 60)),
  error: fc.constantFrom(undefined, httpError(503), httpError(503), httpError(404)),
});

const calls = fc.record({
  afterGap: fc.oneof(fc.constant(0), between(1, 15)),
  entry: fc.constantFrom('promise', 'observable', 'execute'),
  attempts: fc.array(attempts, { minLength: 4, maxLength: 4 }),
  cancelAfter: fc.option(between(0, 60), { freq: 2 }),
  operator: fc.option(fc.constantFrom('forceOpen', 'disableRetries'), { freq: 2 }),
});

async function startClient(options: RetryableOptions) {
  @Injectable()
  class Client {
    @Retryable('shared')
    promise(work: () => Promise<unknown>) {
      return work();
    }

    @Retryable('shared')
    observable(work: () => Observable<unknown>) {
      return work();
    }
  }
  const shared = { ...options, dependency: 'shared', idempotent: true };
  const booted = await boot({ providers: [Client] }, { policies: { shared } });
  return { ...booted, client: booted.app.get(Client) };
}

it('keeps every limit and gives everything back, in any interleaving', async () => {
  const plans = fc.array(calls, { minLength: 10, maxLength: 25 });
  const property = fc.asyncProperty(policies, plans, async (policy, plan) => {
    const { app, client, retry, metrics } = await startClient(policy);
    const starts: number[] = [];
    let running = 0;
    let mostRunning = 0;

    for (const [index, { afterGap, entry, attempts, cancelAfter, operator }] of plan.entries()) {
      if (afterGap > 0) await advance(afterGap);
      let made = 0;
      const begin = () => {
        starts.push(performance.now());
        mostRunning = Math.max(mostRunning, ++running);
        const { takes, error } = attempts[made++];
        let ended = false;
        const leave = () => {
          if (!ended) running--;
          ended = true;
        };
        const end = () => {
          leave();
          if (error) throw error;
          return ['ok'];
        };
        return { takes, end, leave };
      };
      const promised = () => {
        const { takes, end } = begin();
        return takes > 0 ? sleep(takes).then(end) : Promise.resolve(end());
      };
      const observed = () =>
        defer(() => {
          const { takes, end, leave } = begin();
          return takes > 0 ? timer(takes).pipe(mergeMap(end), finalize(leave)) : end();
        });

      const controller = new AbortController();
      const { signal } = controller;
      if (entry === 'promise') watch(client.promise(promised));
      else if (entry === 'execute') watch(retry.execute(promised, { policy: 'shared', signal }));
      else {
        const subscription = client.observable(observed).subscribe({ error() {} });
        signal.addEventListener('abort', () => subscription.unsubscribe());
      }
      if (cancelAfter !== null) setTimeout(() => controller.abort(), cancelAfter);
      if (operator && index % 10 === 5) {
        retry[operator]('shared');
        setTimeout(() => (retry.release('shared'), retry.enableRetries()), 10);
      }
    }
    await jest.runAllTimersAsync();

    const { bulkhead, rateLimit, circuitBreaker } = policy;
    expect(mostRunning).toBeLessThanOrEqual(bulkhead.maxConcurrent);
    const tooSoon = starts.filter((time, n) => time - starts[n - rateLimit.limit] < rateLimit.per);
    expect(tooSoon).toEqual([]);
    const methods = Object.values(metrics.snapshot().methods);
    expect(methods.reduce((sum, method) => sum + method.calls, 0)).toBe(plan.length);
    expect(methods.filter(({ inFlight }) => inFlight !== 0)).toEqual([]);

    // A breaker that is half-open now must have a probe to give, without waiting for another.
    if (stateOf(metrics, 'shared').breaker!.state === 'halfOpen') {
      const probe = watch(retry.execute(() => 'ok', 'shared'));
      await jest.runAllTimersAsync();
      expect(probe.error?.reason).not.toBe('circuitOpen');
    }
    await advance(rateLimit.per + circuitBreaker.openFor);
    expect(stateOf(metrics, 'shared')).toMatchObject({
      budget: { waiting: 0 },
      bulkhead: { running: 0, waiting: 0 },
      rateLimit: { available: rateLimit.limit, waiting: 0 },
    });
    await app.close();
  });
  await fc.assert(property, { seed: 6, numRuns: 150 });
});
