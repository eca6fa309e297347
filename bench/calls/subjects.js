// Each subject sets itself up in a process of its own, and gives the function that makes one call.
import { AsyncLocalStorage } from 'node:async_hooks';
import { Logger } from '@nestjs/common';
import { defer, lastValueFrom, Observable, of, retry } from 'rxjs';
import { decorated, library, retryable, startApp } from './app.js';

const GUARDED = { attemptTimeout: '2s', circuitBreaker: true, bulkhead: { maxConcurrent: 1000 } };
const identity = (value) => value;

const { signal } = new AbortController();
const HOSTS = Array.from({ length: 500 }, (_, n) => `host-${n}`);
const VARIED = [
  () => ({ maxAttempts: 5 }),
  () => ({ maxAttempts: 2, backoff: '50ms' }),
  () => ({ maxAttempts: 4, backoff: '1s' }),
  () => ({ backoff: library.Backoff.exponential('100ms', { max: '5s' }) }),
  () => ({ retryOn: [503, 'ECONNRESET'], maxAttempts: 4 }),
  () => ({ neverRetryOn: TypeError }),
  (n) => ({ maxAttempts: 2 + (n % 7), idempotent: true }),
  (n) => ({ onRetry: () => n }),
];

const bound = (instance) => (n) => instance.run(n);
const ours = (options) => async (work) => bound(await retryable(options, work));

async function cockatiel({ guarded, delay = 0, abortOnReturn }) {
  const c = await import('cockatiel');
  const retrying = c.retry(c.handleAll, { maxAttempts: 2, backoff: new c.ConstantBackoff(delay) });
  if (!guarded) return retrying;
  const breaker = new c.SamplingBreaker({ threshold: 0.5, duration: 10_000 });
  return c.wrap(
    retrying,
    c.circuitBreaker(c.handleAll, { halfOpenAfter: 5000, breaker }),
    c.bulkhead(1000),
    c.timeout(2000, { strategy: c.TimeoutStrategy.Aggressive, abortOnReturn }),
  );
}

const underCockatiel = (options) => async (work) => {
  const policy = await cockatiel(options);
  return (n) => policy.execute(() => work(n));
};

const execute = (options) => async (work) => {
  const service = (await startApp()).get(library.RetryService);
  return (n) => service.execute(() => work(n), options(n));
};

const observed = (returnType) => async (work) => {
  const instance = await retryable({}, work, returnType);
  return (n) => lastValueFrom(instance.run(n));
};

const lastOf = (generate) => async (n) => {
  let last;
  for await (const value of generate(n)) last = value;
  return last;
};

/** Each takes an async function, and gives a function that calls it. */
export const wrappers = {
  bare: async (work) => work,
  als: async (work) => {
    const storage = new AsyncLocalStorage();
    return (n) => storage.run({ n }, work, n).then(identity);
  },
  'bare, once a call has run': async (work) => {
    await bound(await retryable({}, async () => {}))();
    return work;
  },
  ours: ours({}),
  'ours, guarded': ours(GUARDED),
  'ours, no wait': ours({ backoff: 0, budget: false }),
  'ours, long wait': ours({ backoff: '1h' }),
  execute: execute(() => undefined),
  'execute, inline options': execute(() => ({ name: 'inline', maxAttempts: 4, backoff: '1s' })),
  // Eight lines of an app, which share one name, and so one dependency.
  'execute, varied options': execute((n) => VARIED[n % VARIED.length](n)),
  'execute, closures': execute((n) => ({
    name: 'closures',
    retryOn: (error) => error.id !== n,
    fallback: () => ({ n }),
  })),
  'execute, 500 hosts': execute((n) => ({ name: 'hosts', dependency: HOSTS[n % HOSTS.length] })),
  'execute, guarded': execute(() => ({
    name: 'guarded',
    attemptTimeout: '2s',
    circuitBreaker: true,
    bulkhead: { maxConcurrent: 1000 },
  })),
  'execute, signal': execute(() => ({ name: 'signal', signal })),
  cockatiel: underCockatiel({}),
  'cockatiel, guarded': underCockatiel({ guarded: true }),
  'cockatiel, guarded, no abort': underCockatiel({ guarded: true, abortOnReturn: false }),
  'cockatiel, long wait': underCockatiel({ delay: 3_600_000 }),
  opossum: async (work) => {
    const { default: Breaker } = await import('opossum');
    const breaker = new Breaker(work, { timeout: 2000, capacity: 1000 });
    return (n) => breaker.fire(n);
  },
  'p-retry': async (work) => {
    const { default: pRetry } = await import('p-retry');
    return (n) => pRetry(() => work(n), { retries: 2, minTimeout: 0 });
  },
  'nestjs-resilience': async (work) => {
    const { FixedBackoff, RetryStrategy, UseResilience } = await import('nestjs-resilience');
    // It logs every success.
    Logger.overrideLogger(false);
    const backoff = new FixedBackoff({ baseDelay: 0 });
    return bound(
      new (decorated(UseResilience(new RetryStrategy({ maxRetries: 3, backoff })), work))(),
    );
  },
  'typescript-retry-decorator': async (work) => {
    const { Retryable } = await import('typescript-retry-decorator');
    return bound(new (decorated(Retryable({ maxAttempts: 2 }), work))());
  },
  'try and catch': async (work) => async (n) => {
    for (let attempt = 1; ; attempt++) {
      try {
        return await work(n);
      } catch (error) {
        if (attempt === 3) throw error;
      }
    }
  },
  // These three take a function that returns an Observable.
  'ours, Observable': observed(Observable),
  'ours, unannotated Observable': observed(undefined),
  rxjs: async (work) => (n) => lastValueFrom(defer(() => work(n)).pipe(retry(2))),
  // These two take an async generator function.
  'ours, async iterable': async (work) => lastOf(bound(await retryable({}, work))),
  'bare generator': async (work) => lastOf(work),
};

/** What the wrapped function does. Each answers with an object that holds its argument, which the worker checks. */
export const workloads = {
  succeeds: () => async (n) => ({ n }),
  emits: () => (n) => of({ n }),
  generates: () =>
    async function* (n) {
      yield { n };
    },
  generatesMany: () =>
    async function* (n) {
      for (let count = 0; count < 100; count++) yield { n };
    },
  yields: () => (n) => new Promise((resolve) => setImmediate(resolve, { n })),
  failsTwice: () => {
    let attempts = 0;
    return async (n) => {
      if (++attempts % 3 !== 0) throw new Error('busy');
      return { n };
    };
  },
  resetTwice: () => {
    let attempts = 0;
    return async (n) => {
      if (++attempts % 3 === 0) return { n };
      const cause = Object.assign(new Error('read ECONNRESET'), { code: 'ECONNRESET' });
      throw new Error('The request failed', { cause });
    };
  },
};
