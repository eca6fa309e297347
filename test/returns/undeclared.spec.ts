import { jest } from '@jest/globals';
import { Retryable, type RetryableOptions } from 'nestjs-retryable';
import { forkJoin, from, lastValueFrom, Observable, of, toArray } from 'rxjs';
import { boot } from '../support/apps.js';
import { failing } from '../support/entry-points.js';
import { advance, settle, sleep, useFakeTime } from '../support/fake-time.js';

useFakeTime();

async function start(options: RetryableOptions = {}) {
  class Plain {
    @Retryable({ backoff: 10, ...options })
    run(work) {
      return work();
    }
    @Retryable({ backoff: 10, ...options })
    observe(work): Observable<unknown> {
      return work();
    }
  }
  const booted = await boot({ providers: [Plain] });
  return { ...booted, plain: booted.app.get(Plain) };
}

const types = {
  Promise: { make: async (value) => value, read: (result) => result },
  Observable: { make: of, read: lastValueFrom },
  'async iterable': {
    async *make(value) {
      yield value;
    },
    read: async (result) => (await result[Symbol.asyncIterator]().next()).value,
  },
};
const names = Object.keys(types);

it.each(names.flatMap((first) => names.map((then) => [first, then])))(
  'a method that has returned a %s runs each call that returns a %s',
  async (...order) => {
    const { plain, metrics } = await start();
    for (const name of [...order, ...order]) {
      const { make, read } = types[name];
      expect((await settle(Promise.resolve(read(plain.run(() => make(name)))))).value).toBe(name);
    }
    expect(metrics.get('Plain.run')).toMatchObject({ calls: 4, attempts: 4, successes: 4 });
  },
);

it('a call that returns a Promise runs unawaited, after one that returned an Observable', async () => {
  const { plain } = await start();
  await lastValueFrom(plain.run(() => of(1)));
  const work = failing('down');
  void plain.run(async () => work());
  await advance(100);
  expect(work.times).toEqual([0, 10]);
});

it.each(names)('each call that returns a %s takes one permit of a rate limit', async (name) => {
  const { plain } = await start({ rateLimit: { limit: 1, per: '1s' } });
  const { make, read } = types[name];
  expect(await read(plain.run(() => make('first')))).toBe('first');
  await expect(read(plain.run(() => make('second')))).rejects.toThrow('rate limit');
});

it("a refused call's subscriber gets the whole of its fallback's stream", async () => {
  const { plain, retry } = await start({ fallback: () => of('a', 'b') });
  retry.forceOpen('Plain.run');
  expect(await lastValueFrom(plain.run(() => of(1)).pipe(toArray()))).toEqual(['a', 'b']);
});

it('a refusal reaches a subscriber who comes at once, and not one who comes later', async () => {
  const { plain, retry, metrics } = await start();
  retry.forceOpen('Plain.run');
  await expect(lastValueFrom(plain.run(() => of(1)))).rejects.toThrow('circuit');
  expect(metrics.get('Plain.run')).toMatchObject({ calls: 1, failures: 1 });

  const later = plain.run(() => of(2));
  await advance(100);
  retry.release('Plain.run');
  expect(await lastValueFrom(later)).toBe(2);
});

describe.each(['run', 'observe'] as const)('an Observable from %s', (method) => {
  it('gives its first value synchronously', async () => {
    const { plain } = await start();
    const next = jest.fn();
    plain[method](() => of(1, 2)).subscribe(next);
    expect(next.mock.calls).toEqual([[1], [2]]);
  });

  it('is passed on whole when retryOnResult refuses the first value of its last attempt', async () => {
    const { plain } = await start({ retryOnResult: (value) => value === 'pending' });
    const values = plain[method](() => of('pending', 'done')).pipe(toArray());
    expect(await settle(lastValueFrom(values))).toEqual({ value: ['pending', 'done'], at: 20 });
  });
});

describe('work that an Observable has already begun', () => {
  it('stays within a rate limit', async () => {
    const { plain } = await start({ rateLimit: { limit: 2, per: '1m' } });
    const send = jest.fn(async () => 'sent');
    const charges = [1, 2, 3, 4].map(() => plain.run(() => from(send())));
    const outcomes = await Promise.allSettled(charges.map((charge) => lastValueFrom(charge)));
    expect(outcomes.filter(({ status }) => status === 'fulfilled')).toHaveLength(2);
    expect(send).toHaveBeenCalledTimes(2);
  });

  it('stays within a bulkhead', async () => {
    const { plain } = await start({ bulkhead: { maxConcurrent: 1, maxQueue: 9 } });
    const all = forkJoin([1, 2, 3].map(() => plain.run(() => from(sleep(10)))));
    expect((await settle(lastValueFrom(all))).at).toBe(30);
  });
});

it.each(['Observable', 'async iterable'])(
  'a late reader of an %s gets no old refusal',
  async (name) => {
    const { plain, retry } = await start();
    const { make, read } = types[name];
    await read(plain.run(() => make('first')));
    retry.forceOpen('Plain.run');
    const later = plain.run(() => make('fresh'));
    await advance(5);
    retry.release('Plain.run');
    expect(await read(later)).toBe('fresh');
  },
);

it.each(['Observable', 'async iterable'])(
  'a late reader of an %s gets the retry of a method that threw at once',
  async (name) => {
    const { plain } = await start();
    const { make, read } = types[name];
    const work = failing('down');
    const later = plain.run(() => make(work()));
    await advance(100);
    expect([await read(later), work.times]).toEqual(['ok', [0, 10]]);
  },
);

it('an Observable takes on the deadline of the call in which it is read', async () => {
  const { plain, retry, metrics } = await start();
  const stream = plain.run(() => new Observable());
  await settle(retry.execute(() => stream, { totalTimeout: 50 }));
  expect(metrics.get('Plain.run')).toMatchObject({ calls: 1, stopped: { deadline: 1 } });
});

it('a stream whose first value is refused is passed on whole when no time is left for a retry', async () => {
  const { plain } = await start({ retryOnResult: (value) => value === 1, totalTimeout: 5 });
  expect(await lastValueFrom(plain.observe(() => of(1, 2, 3)).pipe(toArray()))).toEqual([1, 2, 3]);
});

it('a teardown that throws does not keep an abort from other calls', async () => {
  const { plain, retry, metrics } = await start();
  const teardown = () => JSON.parse('{');
  const both = () =>
    Promise.allSettled([
      lastValueFrom(plain.observe(() => new Observable(() => teardown))),
      plain.run(() => sleep(500)),
    ]);
  expect((await settle(retry.execute(both, { totalTimeout: 50 }))).at).toBe(50);
  expect(metrics.get('Plain.run').stopped.deadline).toBe(1);
});
