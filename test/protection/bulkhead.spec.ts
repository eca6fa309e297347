import { AsyncLocalStorage } from 'node:async_hooks';
import { Injectable } from '@nestjs/common';
import {
  BulkheadFullError,
  CircuitOpenError,
  DeadlineExceededError,
  Retryable,
} from 'nestjs-retryable';
import { NEVER, of, Subject, type Observable } from 'rxjs';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, NAME } from '../support/entry-points.js';
import { advance, never, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf, taking } from './observe.js';

useFakeTime();

const ONE_AT_A_TIME = { maxConcurrent: 1, maxQueue: 10 };
const IDLE = { running: 0, waiting: 0 };

describe.each(entryPoints)('the bulkhead, through $entry', ({ start }) => {
  it('runs its limit, queues in order, and refuses the rest without a retry', async () => {
    const { call, metrics } = await start({ bulkhead: { maxConcurrent: 2, maxQueue: 3 } });
    const work = taking(100);
    const results = repeat(6, () => watch(call(work)));
    await advance(0);
    expect(stateOf(metrics).bulkhead).toEqual({ maxConcurrent: 2, running: 2, waiting: 3 });
    expect(results[5].error).toBeInstanceOf(BulkheadFullError);

    await advance(1000);
    expect(work.times).toEqual([0, 0, 100, 100, 200]);
    expect(results.map(({ value }) => value)).toEqual([1, 2, 3, 4, 5, undefined]);
    expect(metrics.get(NAME).stopped.bulkheadFull).toBe(1);
    expect(stateOf(metrics).bulkhead).toMatchObject(IDLE);
  });

  it('holds no slot during a backoff', async () => {
    const { call } = await start({ backoff: 100, bulkhead: { maxConcurrent: 1 } });
    const retried = watch(call(failing(new Error('down'))));
    await advance(50);
    await expect(call(() => 'between')).resolves.toBe('between');
    await advance(50);
    expect(retried.value).toBe('ok');
  });

  it("starts an attempt's timeout after its wait in the queue", async () => {
    const { call, metrics } = await start({ attemptTimeout: 150, bulkhead: ONE_AT_A_TIME });
    repeat(3, () => watch(call(taking(100))));
    await advance(300);
    expect(metrics.get(NAME)).toMatchObject({ successes: 3, retries: 0 });
  });

  it('lets a call leave the queue at its deadline', async () => {
    const { call, metrics } = await start({ totalTimeout: 100, bulkhead: ONE_AT_A_TIME });
    const work = taking(500);
    const [, queued] = repeat(2, () => watch(call(work)));
    await advance(500);
    expect(queued).toEqual({ error: expect.any(DeadlineExceededError), at: 100 });
    expect(work.times).toEqual([0]);
    expect(stateOf(metrics).bulkhead).toMatchObject(IDLE);
  });

  it("starts a queued call in its own caller's async context", async () => {
    const { call } = await start({ bulkhead: ONE_AT_A_TIME });
    const tenant = new AsyncLocalStorage<number>();
    const results = repeat(3, (n) => tenant.run(n, () => call(() => tenant.getStore())));
    await expect(Promise.all(results)).resolves.toEqual([0, 1, 2]);
  });

  it('starts no queued call into a circuit that opened meanwhile', async () => {
    const { call, metrics } = await start({
      maxAttempts: 1,
      circuitBreaker: { minimumCalls: 1 },
      bulkhead: ONE_AT_A_TIME,
    });
    const work = broken();
    repeat(4, () => watch(call(work)));
    await advance(0);
    expect(work.times).toHaveLength(1);
    expect(metrics.get(NAME).stopped.circuitOpen).toBe(3);
    expect(stateOf(metrics).bulkhead).toMatchObject(IDLE);
  });

  it('empties its queue when the circuit opens, though the slots still hang', async () => {
    const circuitBreaker = { minimumCalls: 1 };
    const { call } = await start({ attemptTimeout: 100, circuitBreaker, bulkhead: ONE_AT_A_TIME });
    const [, queued] = repeat(2, () => watch(call(never)));
    await advance(100);
    expect(queued).toEqual({ error: expect.any(CircuitOpenError), at: 100 });
  });

  it('empties its queue at shutdown', async () => {
    const { call, app, metrics } = await start({ bulkhead: ONE_AT_A_TIME });
    repeat(3, () => watch(call(never)));
    await app.close();
    expect(metrics.get(NAME).stopped.cancelled).toBe(2);
    expect(stateOf(metrics).bulkhead).toMatchObject({ running: 1, waiting: 0 });
  });
});

describe('a bulkhead slot', () => {
  @Injectable()
  class Feed {
    @Retryable({ maxAttempts: 1, bulkhead: { maxConcurrent: 1, maxQueue: 10_000 } })
    open(source: () => Observable<unknown>) {
      return source();
    }
  }

  async function startFeed() {
    const { app, metrics } = await boot({ providers: [Feed] });
    return { feed: app.get(Feed), metrics, slots: () => stateOf(metrics, 'Feed.open').bulkhead };
  }

  it('is held by a timed-out attempt until it really settles', async () => {
    const { retry } = await boot(
      {},
      { defaults: { maxAttempts: 1, attemptTimeout: 100, bulkhead: ONE_AT_A_TIME } },
    );
    const work = taking(300, 10);
    const [slow] = repeat(2, () => watch(retry.execute(work)));
    await advance(400);
    expect(slow.at).toBe(100);
    expect(work.times).toEqual([0, 300]);
  });

  it('is given back on an unsubscribe, running or queued', async () => {
    const { feed, slots } = await startFeed();
    const [running, queued] = repeat(2, () => feed.open(() => NEVER).subscribe());
    queued.unsubscribe();
    expect(slots()).toMatchObject({ running: 1, waiting: 0 });
    running.unsubscribe();
    expect(slots()).toMatchObject(IDLE);
  });

  it('is given back on a synchronous throw', async () => {
    const { feed, slots } = await startFeed();
    const errors: unknown[] = [];
    const work = broken();
    feed.open(work).subscribe({ error: (error) => errors.push(error) });
    await advance(0);
    expect(errors).toEqual([work.error]);
    expect(slots()).toMatchObject(IDLE);
  });

  it('passes along 10,000 queued synchronous Observables', async () => {
    const { feed, metrics, slots } = await startFeed();
    const first = new Subject<string>();
    feed.open(() => first).subscribe();
    repeat(10_000, (n) => feed.open(() => of(n)).subscribe());
    first.next('go');
    expect(metrics.get('Feed.open').successes).toBe(10_001);
    expect(slots()).toMatchObject(IDLE);
  });
});
