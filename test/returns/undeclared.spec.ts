import { jest } from '@jest/globals';
import { Retryable, type RetryableOptions } from 'nestjs-retryable';
import { lastValueFrom, Observable, of, toArray } from 'rxjs';
import { boot } from '../support/apps.js';
import { failing } from '../support/entry-points.js';
import { advance, settle, useFakeTime } from '../support/fake-time.js';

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
