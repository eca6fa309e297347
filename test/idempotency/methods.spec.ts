import { Metadata } from '@grpc/grpc-js';
import {
  BadRequestException,
  HttpException,
  Injectable,
  NotFoundException,
  ServiceUnavailableException,
} from '@nestjs/common';
import { EventEmitter } from 'node:events';
import fc from 'fast-check';
import {
  CallCancelledError,
  Retryable,
  RetryContext,
  RetryModule,
  RetryService,
} from 'nestjs-retryable';
import { IdempotencyError, Idempotent } from 'nestjs-retryable/idempotency';
import { of } from 'rxjs';
import { advance, never, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { FaultyStore, logged, start } from './apps.js';

class Receipt {
  total = 5;
}
class Unlisted {
  secret = 'hidden by a serialiser';
}
class OutOfStock extends BadRequestException {
  sku = 'A1';
}

/** Like a Mongoose document, which is an emitter too. */
class Document extends EventEmitter {
  constructor(private readonly total: number) {
    super();
  }

  toJSON() {
    return { total: this.total };
  }
}

let runs: number;
let work: () => unknown;

@Injectable()
class Billing {
  @Idempotent({ key: (id) => id, classes: [Receipt, OutOfStock], ttl: '1h' })
  async charge(_id: unknown, _input?: unknown): Promise<any> {
    runs++;
    return work();
  }

  @Idempotent({ key: (id) => id, fingerprint: (_id, amount) => amount })
  async refund(_id: string, _amount: number, _trace: string) {
    return ++runs;
  }
}

async function setUp(store = new FaultyStore()) {
  const app = await start({ imports: [RetryModule.forRoot()], providers: [Billing] }, { store });
  return { app, store, billing: app.get(Billing), retry: app.get(RetryService) };
}

const errorOf = (promise: Promise<unknown>) =>
  promise.then(
    () => Promise.reject(new Error('It resolved')),
    (error) => error,
  );

useFakeTime();
beforeEach(() => {
  runs = 0;
  work = () => runs;
});

describe('the result of an @Idempotent method', () => {
  it.each([
    undefined,
    null,
    {
      at: new Date(5),
      big: 2n ** 70n,
      map: new Map([[1, new Set(['a'])]]),
      bytes: Buffer.from('hi'),
      nan: NaN,
    },
    'NUL \0 and half a pair \ud83d',
  ])('is replayed as it was: %p', async (value) => {
    const { billing } = await setUp();
    work = () => value;
    expect(await billing.charge('a')).toBe(value);
    expect(await billing.charge('a')).toEqual(value);
    expect(runs).toBe(1);
  });

  it('keeps the classes that are listed', async () => {
    const { billing } = await setUp();
    work = () => ({ receipts: new Map([['a', [new Receipt()]]]) });
    await billing.charge('a');
    expect((await billing.charge('a')).receipts.get('a')).toStrictEqual([new Receipt()]);
  });

  it.each([
    [{ user: new Unlisted() }, 'classes: [Unlisted]'],
    [{ callback() {} }, 'is a function'],
    ['x'.repeat(1_100_000), '1 MB'],
  ])('is never replayed as something else: %#', async (value, advice) => {
    const { billing } = await setUp();
    work = () => value;
    expect(await billing.charge('a')).toBe(value);
    await expect(billing.charge('a')).rejects.toMatchObject({ reason: 'resultNotStored' });
    expect([runs, logged]).toEqual([1, [expect.stringContaining(advice)]]);
  });

  it('is forgotten after its ttl', async () => {
    const { billing } = await setUp();
    await billing.charge('a');
    await advance(3_599_000);
    expect(await billing.charge('a')).toBe(1);
    await advance(1000);
    expect(await billing.charge('a')).toBe(2);
  });

  it('must not be an Observable, whose work has yet to begin', async () => {
    const { billing } = await setUp();
    work = () => of(1);
    await expect(billing.charge('a')).rejects.toThrow('returns an Observable');
    work = () => 'done';
    expect(await billing.charge('a')).toBe('done');
  });
});

describe('an error of an @Idempotent method', () => {
  it.each([
    new NotFoundException('No such order'),
    new HttpException({ code: 7 }, 418),
    new OutOfStock(),
    new RangeError('Too much'),
    Object.assign(new Error('duplicate key'), { code: '23505', severity: 'ERROR' }),
  ])('is replayed with its class and fields if it is permanent: %p', async (error) => {
    const { billing } = await setUp();
    work = () => Promise.reject(error);
    expect(await errorOf(billing.charge('a'))).toBe(error);
    const replayed = await errorOf(billing.charge('a'));
    expect(replayed.constructor).toBe(error.constructor);
    expect(replayed).toMatchObject({
      ...Object.fromEntries(Object.entries(error)),
      message: error.message,
    });
    expect(runs).toBe(1);
  });

  it.each([
    new ServiceUnavailableException(),
    new CallCancelledError(),
    AbortSignal.abort().reason,
    'text',
    undefined,
  ])('frees the key if it may pass: %p', async (error) => {
    const { billing } = await setUp();
    work = () => Promise.reject(error);
    expect(await errorOf(billing.charge('a'))).toBe(error);
    work = () => 'done';
    expect(await billing.charge('a')).toBe('done');
  });

  it.each([
    ['its own key', () => RetryContext.current()!.idempotencyKey, 3],
    ['no key', () => undefined, 1],
  ])('that shows a POST with %s is judged by that key', async (_name, key, expectedRuns) => {
    const { billing, retry } = await setUp();
    work = () => {
      const config = { method: 'post', headers: { 'idempotency-key': key() } };
      throw Object.assign(new Error('socket hang up'), { code: 'ECONNRESET', config });
    };
    const call = watch(retry.execute(() => billing.charge('a'), { backoff: 0 }));
    await advance(100);
    expect([call.error.code, runs]).toEqual(['ECONNRESET', expectedRuns]);
  });

  it('is stored after an unsafe write, and its replay is not retried', async () => {
    const { billing, retry } = await setUp();
    work = () => retry.execute(() => Promise.reject(new Error('Half done')), { idempotent: false });
    await errorOf(billing.charge('a'));
    let attempts = 0;
    await expect(retry.execute(() => (attempts++, billing.charge('a')))).rejects.toThrow(
      'Half done',
    );
    expect([runs, attempts]).toEqual([1, 1]);
  });
});

describe('the identity of a call', () => {
  const reasonOf = (call: Promise<unknown>) =>
    call.then(
      () => 'replayed',
      (error) => error.reason,
    );

  it.each([
    [{ a: 1, b: 2 }, { b: 2, a: 1, c: undefined }, 'replayed'],
    [
      new Map([
        [1, 2],
        [3, 4],
      ]),
      new Map([
        [3, 4],
        [1, 2],
      ]),
      'replayed',
    ],
    [new Receipt(), { total: 5 }, 'replayed'],
    [new EventEmitter(), new EventEmitter().on('data', () => {}), 'replayed'],
    [new Metadata(), Metadata.fromHttp2Headers({ 'retry-not-allowed': 'true' }), 'replayed'],
    [new Document(1), new Document(2), 'keyReused'],
    [[1, 2], [2, 1], 'keyReused'],
    [new Date(1), new Date(2), 'keyReused'],
    [new Set([1]), new Set([2]), 'keyReused'],
    [Buffer.from('a'), Buffer.from('b'), 'keyReused'],
    [1n, 2n, 'keyReused'],
    [{ 'a":1,"b': 2 }, { a: 1, b: 2 }, 'keyReused'],
    [new URL('http://a.test'), new URL('http://b.test'), 'keyReused'],
  ])('covers its arguments: %#', async (first, second, expected) => {
    const { billing } = await setUp();
    await billing.charge('a', first);
    expect(await reasonOf(billing.charge('a', second))).toBe(expected);
  });

  it('tells any two JSON values apart', async () => {
    const { billing } = await setUp();
    let id = 0;
    const property = fc.asyncProperty(fc.jsonValue(), fc.jsonValue(), async (first, second) => {
      fc.pre(JSON.stringify(first) !== JSON.stringify(second));
      await billing.charge(++id, first);
      expect(await reasonOf(billing.charge(id, JSON.parse(JSON.stringify(first))))).toBe(
        'replayed',
      );
      expect(await reasonOf(billing.charge(id, second))).toBe('keyReused');
    });
    await fc.assert(property, { seed: 1 });
  });

  it('copes with arguments that all refer to each other', async () => {
    const { billing } = await setUp();
    const nodes: any[] = Array.from({ length: 40 }, () => ({}));
    for (const node of nodes) node.links = [...nodes];
    expect([await billing.charge('a', nodes), await billing.charge('a', nodes)]).toEqual([1, 1]);
  });

  it('covers only what fingerprint picks, and differs between methods', async () => {
    const { billing } = await setUp();
    await billing.charge('a');
    expect([await billing.refund('a', 5, 'x'), await billing.refund('a', 5, 'y')]).toEqual([2, 2]);
    expect(await errorOf(billing.refund('a', 6, 'x'))).toBeInstanceOf(IdempotencyError);
  });

  it.each([undefined, '', { id: 1 }, 2 ** 53])('refuses the key %p', async (key) => {
    const { billing } = await setUp();
    await expect(billing.charge(key)).rejects.toThrow(
      /Billing.charge: key\(...\) is .*Return an id/,
    );
    expect(runs).toBe(0);
  });
});

describe('a lease', () => {
  it('is renewed for as long as the method runs', async () => {
    const { billing } = await setUp();
    work = () => sleep(300_000).then(() => RetryContext.current()!.signal.aborted);
    const first = watch(billing.charge('a'));
    await advance(299_000);
    await expect(billing.charge('a')).rejects.toMatchObject({ reason: 'inProgress' });
    await advance(1000);
    expect([first.value, await billing.charge('a'), runs]).toEqual([false, false, 1]);
  });

  it('outlives the deadline of a caller, whose retry waits for the result', async () => {
    const { billing, retry } = await setUp();
    work = async () => {
      await sleep(1500);
      const { signal, remainingMs } = RetryContext.current()!;
      return retry.execute(() => ({ aborted: signal.aborted, remainingMs }));
    };
    const call = watch(
      retry.execute(() => billing.charge('a'), { attemptTimeout: 1000, backoff: 0 }),
    );
    await advance(2100);
    expect([call.value, runs]).toEqual([{ aborted: false, remainingMs: undefined }, 1]);
  });

  it('ends for a holder that is cut off, which is aborted and cannot overwrite the record', async () => {
    const { billing, store } = await setUp();
    const signals: AbortSignal[] = [];
    work = () => (signals.push(RetryContext.current()!.signal), sleep(60_000).then(() => 'stale'));
    const stale = watch(billing.charge('a'));
    await advance(0);
    store.mode = 'down';
    await advance(29_999);
    expect(signals[0].aborted).toBe(false);
    await advance(2);
    expect(signals[0].reason).toMatchObject({ reason: 'leaseLost' });

    store.thaw();
    work = () => 'fresh';
    expect(await billing.charge('a')).toBe('fresh');
    await advance(30_000);
    expect([stale.value, await billing.charge('a')]).toEqual(['stale', 'fresh']);
    expect(logged.at(-1)).toContain('may have run twice');
  });

  it('survives a store that fails for less than its length', async () => {
    const { billing, store } = await setUp();
    work = () => sleep(60_000).then(() => RetryContext.current()!.signal.aborted);
    const call = watch(billing.charge('a'));
    await advance(0);
    store.mode = 'down';
    await advance(15_000);
    store.thaw();
    await advance(45_000);
    expect(call.value).toBe(false);
  });
});

describe('a store that hangs', () => {
  it('has the call refused after 5 s, and leaves the key free once it answers', async () => {
    const { billing, store } = await setUp();
    store.mode = 'frozen';
    const call = watch(billing.charge('a'));
    await advance(5000);
    expect(call).toMatchObject({ at: 5000, error: { reason: 'storeUnavailable' } });
    store.thaw();
    await advance(0);
    expect(await billing.charge('a')).toBe(1);
  });

  it('runs no method on a claim that was granted too long ago', async () => {
    const store = new FaultyStore();
    const put = store.put.bind(store);
    let replies = 0;
    store.put = (...args) => put(...args).finally(() => sleep(replies++ === 0 ? 3000 : 0));
    const billing = (await start({ providers: [Billing] }, { store, lease: '2s' })).get(Billing);
    const first = watch(billing.charge('a'));
    await advance(2500);
    const second = watch(billing.charge('a'));
    await advance(1000);
    expect([first.error?.reason, second.value, runs]).toEqual(['storeUnavailable', 1, 1]);
  });

  it('holds up neither an error nor shutdown', async () => {
    const { app, billing, store } = await setUp();
    work = () => (store.put = store.remove = never) && Promise.reject(new Error('Failed'));
    const call = watch(billing.charge('a'));
    await advance(5000);
    expect(call.error.message).toBe('Failed');
    await app.close();
  });
});

describe('a result that the store did not take', () => {
  it('is stored when the store is back, even after the lease', async () => {
    const { billing, store } = await setUp();
    work = () => ((store.mode = 'down'), 'done');
    expect(await billing.charge('a')).toBe('done');
    await advance(120_000);
    store.thaw();
    await expect(billing.charge('a')).rejects.toMatchObject({ reason: 'inProgress' });
    await advance(1000);
    expect([await billing.charge('a'), runs]).toEqual(['done', 1]);
  });

  it('gets a last try when the app closes', async () => {
    const { app, billing, store } = await setUp();
    work = () => ((store.mode = 'down'), 'done');
    await billing.charge('a');
    store.thaw();
    await app.close();
    expect(await (await setUp(store)).billing.charge('a')).toBe('done');
  });
});

describe('closing the app', () => {
  it.each(['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown'])(
    "stores a running method's result before %s closes the store's client",
    async (hook) => {
      const store = new FaultyStore();
      const client = { provide: 'client', useValue: { [hook]: () => (store.mode = 'down') } };
      const app = await start({ providers: [Billing, client] }, { store });
      work = () => sleep(3000).then(() => 'done');
      watch(app.get(Billing).charge('a'));
      await advance(0);
      const closed = watch(app.close());
      await advance(3000);
      expect(closed.at).toBe(3000);
      store.thaw();
      expect([await (await setUp(store)).billing.charge('a'), runs]).toEqual(['done', 1]);
    },
  );

  it('waits for a method that began meanwhile, and for a store that is briefly down', async () => {
    const store = new FaultyStore();
    const lateCall = () => (
      watch(app.get(Billing).charge('a')),
      new Promise((resolve) => process.nextTick(resolve))
    );
    const late = { provide: 'late', useValue: { beforeApplicationShutdown: lateCall } };
    const app = await start({ providers: [Billing, late] }, { store });
    work = () => sleep(1000).then(() => ((store.mode = 'down'), 'done'));
    const closed = watch(app.close());
    await advance(2500);
    store.thaw();
    await advance(500);
    expect(closed.at).toBe(3000);
    expect(await (await setUp(store)).billing.charge('a')).toBe('done');
  });

  it('does not wait out the backoff of a call inside the method', async () => {
    const { app, billing, retry } = await setUp();
    work = () => retry.execute(() => Promise.reject(new Error('Down')), { backoff: '10s' });
    const call = watch(billing.charge('a'));
    await advance(0);
    const closed = watch(app.close());
    await advance(0);
    expect([call.error.message, closed.at]).toEqual(['Down', 0]);
  });

  it('gives up on a method after 20 s, and says so', async () => {
    const { app, billing } = await setUp();
    work = never;
    watch(billing.charge('a'));
    await advance(0);
    const closed = watch(app.close());
    await advance(21_000);
    expect([closed.at, logged]).toEqual([
      20_000,
      [expect.stringMatching(/Billing.charge .*shutdownTimeout/)],
    ]);
  });
});

it('has the store clear expired records each minute, until the app closes', async () => {
  let clearings = 0;
  const clearExpired = () => Promise.reject(new Error(`Clearing ${++clearings} failed`));
  const { app } = await setUp(Object.assign(new FaultyStore(), { clearExpired }));
  await advance(120_000);
  await app.close();
  await advance(120_000);
  expect(clearings).toBe(2);
});

it('works with @Retryable on either side', async () => {
  const flaky = async () => (++runs % 2 === 1 ? Promise.reject(new Error('Blip')) : runs);
  @Injectable()
  class Both {
    @Retryable({ backoff: 0 })
    @Idempotent({ key: () => 'a' })
    outside() {
      return flaky();
    }

    @Idempotent({ key: () => 'a' })
    @Retryable({ backoff: 0 })
    inside() {
      return flaky();
    }
  }
  const both = (await start({ providers: [Both] })).get(Both);
  const calls = watch(
    (async () => [
      await both.outside(),
      await both.outside(),
      await both.inside(),
      await both.inside(),
    ])(),
  );
  await advance(100);
  expect(calls.value).toEqual([2, 2, 4, 4]);
});

describe('a method with @Retryable beneath', () => {
  @Injectable()
  class Limited {
    @Idempotent({ key: (id) => id })
    @Retryable({ maxAttempts: 1, attemptTimeout: 1000 })
    async charge(_id: string) {
      runs++;
      return work();
    }

    @Idempotent({ key: (id) => id })
    @Retryable({ maxAttempts: 1, idempotent: true })
    async search(_id: string) {
      runs++;
      throw Object.assign(new Error('hang up'), { code: 'ECONNRESET', config: { method: 'post' } });
    }
  }
  const startLimited = async () => (await start({ providers: [Limited] })).get(Limited);

  it('runs again after a POST that it declares safe to repeat', async () => {
    const limited = await startLimited();
    await errorOf(limited.search('a'));
    await errorOf(limited.search('a'));
    expect(runs).toBe(2);
  });

  it("has the record's idempotencyKey on a second run", async () => {
    const limited = await startLimited();
    work = () => Promise.reject(new Error(RetryContext.current()!.idempotencyKey));
    const keys: string[] = [];
    for (const id of ['a', 'a', 'b']) keys.push((await errorOf(limited.charge(id))).message);
    expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 2]);
  });

  it.each([
    ['succeeds', () => 'late', 'late'],
    ['fails', () => Promise.reject(new Error('Aborted')), 'again'],
  ])('keeps its key until an attempt that timed out %s', async (_name, end, expected) => {
    const limited = await startLimited();
    work = () => sleep(100_000).then(end);
    const first = watch(limited.charge('a'));
    await advance(99_000);
    expect(first).toMatchObject({ at: 1000, error: { name: 'AttemptTimeoutError' } });
    work = () => 'again';
    await expect(limited.charge('a')).rejects.toMatchObject({ reason: 'inProgress' });
    await advance(1000);
    expect(await limited.charge('a')).toBe(expected);
  });
});
