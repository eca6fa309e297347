import { jest } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { EventEmitter } from 'node:events';
import { Socket } from 'node:net';
import { PassThrough } from 'node:stream';
import { Retryable, RetryContext } from 'nestjs-retryable';
import { defer, lastValueFrom, NEVER, of, tap, type Observable } from 'rxjs';
import { boot } from '../support/apps.js';
import { broken, failing } from '../support/entry-points.js';
import { advance, never, settle, sleep, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

class Subject {
  @Retryable({ backoff: 10 })
  either(work, ..._others: unknown[]): Promise<unknown> | Observable<unknown> {
    return work();
  }
  @Retryable({ backoff: 10, attemptTimeout: 100 })
  stream(work): Observable<unknown> {
    return defer(async () => work());
  }
  @Retryable({ maxAttempts: 1 })
  async throws() {
    throw new Error('here');
  }
}

async function start() {
  const booted = await boot({ providers: [Subject] });
  return { ...booted, subject: booted.app.get(Subject) };
}

describe('work that starts lazily', () => {
  const attempt = () => RetryContext.current()?.attempt;

  it.each([
    // oxlint-disable-next-line unicorn/no-thenable
    ['a query builder', () => ({ then: (resolve) => resolve(attempt()) })],
    ['an Observable', () => defer(() => of(attempt()))],
  ])('runs inside the attempt when it is %s', async (_, work: () => any) => {
    const { retry, subject } = await start();
    await subject.either(async () => {});
    expect([await retry.execute(work), await subject.either(work)]).toEqual([1, 1]);
  });

  it('is unsubscribed by execute when the attempt times out', async () => {
    const { retry } = await start();
    const unsubscribe = jest.fn();
    await settle(retry.execute(() => NEVER.pipe(tap({ unsubscribe })), { attemptTimeout: 10 }));
    expect(unsubscribe).toHaveBeenCalledTimes(3);
  });
});

it.each([
  [500, 1],
  [61_000, 2],
])(
  'lets a timed-out Observable that wakes after %d ms make %d writes in all',
  async (ms, writes) => {
    const { retry, subject } = await start();
    const write = jest.fn();
    const work = async () => {
      if (RetryContext.current()!.attempt === 1) await sleep(ms);
      return retry.execute(write).catch(() => {});
    };
    await settle(lastValueFrom(subject.stream(work)));
    expect(write).toHaveBeenCalledTimes(writes);
  },
);

it.each([
  [
    'a connected client',
    () => Object.assign(new EventEmitter(), { stream: new PassThrough().end() }),
  ],
  [
    'an object that holds a socket',
    () => ({ socket: Object.defineProperty(new Socket(), 'bytesWritten', { value: 9 }) }),
  ],
  [
    'a logger that is a stream',
    () => ({ logger: Object.assign(new PassThrough().end(), { log() {} }) }),
  ],
])('retries a call that is given %s', async (_, argument) => {
  const { subject } = await start();
  const work = failing('a', 'b');
  const settled = await settle(subject.either(async () => work(), argument()) as Promise<unknown>);
  expect(settled.value).toBe('ok');
});

it('ends a wait when a listener of its own event switches retries off', async () => {
  const { retry, metrics } = await start();
  metrics.events$.subscribe(() => retry.disableRetries());
  expect((await settle(retry.execute(broken(), { backoff: '1h' }))).at).toBe(0);
});

it("still waits and times out after a test's jest.clearAllTimers()", async () => {
  const { retry } = await start();
  watch(retry.execute(never, { totalTimeout: 50 }));
  jest.clearAllTimers();
  const settled = watch(retry.execute(failing('a'), { backoff: 100 }));
  await advance(100);
  expect(settled.value).toBe('ok');
});

it('keeps the shared timer out of the async context of the caller that set it', async () => {
  jest.useRealTimers();
  const { retry } = await start();
  const tenant = new AsyncLocalStorage<string>();
  const contexts: unknown[] = [];
  const real = setTimeout;
  jest.spyOn(globalThis, 'setTimeout').mockImplementation((callback, ms) => {
    contexts.push(tenant.getStore());
    return real(callback, ms);
  });
  await tenant.run('first', () => retry.execute(failing('a'), { backoff: 1 }));
  expect(new Set(contexts)).toEqual(new Set([undefined]));
});

it("leaves room in an error's stack for the caller", async () => {
  const { subject } = await start();
  await subject.throws().catch(() => {});
  const checkout = () => subject.throws();
  await expect(checkout()).rejects.toHaveProperty('stack', expect.stringContaining('at checkout'));
});
