import { Injectable, Module, Scope, type ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  Backoff,
  CircuitOpenError,
  Retryable,
  RetryMetricsService,
  RetryModule,
  RetryService,
} from 'nestjs-retryable';
import { RetryTester, RetryTestingModule } from 'nestjs-retryable/testing';
import { lastValueFrom, of } from 'rxjs';
import { closeAfterTest } from '../support/apps.js';
import { broken, failing, httpError, type Work } from '../support/entry-points.js';

// Every wait here is far longer than a test may take.
const HOUR = 3_600_000;

@Injectable()
class Catalog {
  runs = 0;

  @Retryable({ backoff: Backoff.linear('1h') })
  async price(work: Work = () => 'ok') {
    this.runs++;
    return work();
  }

  @Retryable({ backoff: '1h' })
  stream() {
    return of('ok');
  }

  @Retryable({ backoff: 0, maxRetryAfter: '2h', budget: { burst: 1, perSecond: 0.0001 } })
  async eager() {}

  @Retryable({ maxAttempts: 10, backoff: '1h', totalTimeout: '150m' })
  async limited() {}

  @Retryable({ maxAttempts: Infinity, backoff: '1h', retryOn: () => true, fallback: () => 'saved' })
  async endless(work: Work = () => 'ok') {
    return work();
  }
}

@Injectable()
class Orders {
  constructor(readonly retry: RetryService) {}

  @Retryable('orders')
  async place() {}
}

const orders = { maxAttempts: 5, backoff: '2h' };

async function compile(metadata: ModuleMetadata) {
  const app = closeAfterTest(await Test.createTestingModule(metadata).compile());
  return { app, tester: app.get(RetryTester) };
}

async function catalogWith(...imports: NonNullable<ModuleMetadata['imports']>) {
  const { app, tester } = await compile({ imports, providers: [Catalog] });
  return { app, tester, catalog: app.get(Catalog) };
}

const slowly = () => new Promise<object>((resolve) => setTimeout(resolve, 5, {}));

describe.each([
  ['no forRoot', () => [RetryTestingModule]],
  ['forRoot before it', () => [RetryModule.forRoot(), RetryTestingModule]],
  ['forRoot after it', () => [RetryTestingModule.forRoot(), RetryModule.forRoot()]],
  ['forRootAsync', () => [RetryTestingModule, RetryModule.forRootAsync({ useFactory: slowly })]],
])('with %s', (_, imports) => {
  it.each([false, true])('fails twice with 503, and skips the waits (init: %s)', async (init) => {
    const { app, tester, catalog } = await catalogWith(...imports());
    if (init) await app.init();
    tester.fail('Catalog.price', { times: 2, with: 503 });

    expect(await catalog.price()).toBe('ok');
    expect(catalog.runs).toBe(1);
    expect(tester.attempts('Catalog.price')).toBe(3);
    expect(tester.waits('Catalog.price')).toEqual([HOUR, 2 * HOUR]);
    expect(app.get(RetryMetricsService).get('Catalog.price').successesAfterRetry).toBe(1);
  });

  it('skips the waits of a call made while the app is put together', async () => {
    const useFactory = (catalog: Catalog) => catalog.price(failing(httpError(503)));
    const sync = (retry: RetryService) => retry.execute(failing(httpError(503)), { backoff: '1h' });
    const providers = [
      { provide: 'price', inject: [Catalog], useFactory },
      { provide: 'sync', inject: [RetryService], useFactory: sync },
      Catalog,
    ];
    const { app } = await compile({ imports: imports(), providers });
    expect([app.get('price'), app.get('sync')]).toEqual(['ok', 'ok']);
  });

  it('applies forFeature', async () => {
    const feature = RetryModule.forFeature({ policies: { orders } });
    const { app, tester } = await compile({
      imports: [...imports(), feature],
      providers: [Orders],
    });
    tester.fail('Orders.place');
    await app.get(Orders).place();
    expect(tester.waits('Orders.place')).toEqual([2 * HOUR]);
  });

  it.each([
    ['request-scoped', { provide: Catalog, useClass: Catalog, scope: Scope.REQUEST }],
    ['factory', { provide: Catalog, useFactory: () => new Catalog() }],
  ])('reaches a %s provider, while an earlier app is still open', async (_kind, provider) => {
    await catalogWith(...imports());
    const { app, tester } = await compile({ imports: imports(), providers: [provider] });
    await (await app.resolve(Catalog)).price(failing(httpError(503)));
    expect(tester.waits('Catalog.price')).toEqual([HOUR]);
  });
});

it("keeps the policies and services of the app's own forRoot", async () => {
  @Module({ imports: [RetryModule.forRoot({ policies: { orders } })], providers: [Orders] })
  class AppModule {}
  const { app, tester } = await compile({ imports: [AppModule, RetryTestingModule] });
  tester.fail('Orders.place', { times: Infinity });

  await expect(app.get(Orders).place()).rejects.toMatchObject({ status: 503 });
  expect(tester.attempts('Orders.place')).toBe(5);
  expect(app.get(Orders).retry).toBe(app.get(RetryService));
});

/** Has every member, as the mocks of @golevelup/ts-jest and jest-mock-extended do. */
const autoMock = new Proxy({}, { get: (_, key) => (key === 'then' ? undefined : () => {}) });

it('works beside useMocker', async () => {
  const builder = Test.createTestingModule({ imports: [RetryTestingModule], providers: [Catalog] });
  const app = closeAfterTest(await builder.useMocker(() => autoMock).compile());
  app.get(RetryTester).fail('Catalog.price');
  expect(await app.get(Catalog).price()).toBe('ok');
  expect(app.get(RetryTester).waits('Catalog.price')).toEqual([HOUR]);
});

it('leaves another app in the process alone', async () => {
  const { tester } = await catalogWith(RetryTestingModule);
  tester.fail('Catalog.price', { with: 404 });
  const metadata = { imports: [RetryModule.forRoot()], providers: [Catalog] };
  const other = closeAfterTest(await Test.createTestingModule(metadata).compile());
  expect(await other.get(Catalog).price()).toBe('ok');
});

it.each([false, 'FALSE'])('gives one attempt with retries: %p', async (retries) => {
  const { tester, catalog } = await catalogWith(RetryTestingModule.forRoot({ retries }));
  const work = broken();
  await expect(catalog.price(work)).rejects.toBe(work.error);
  expect([tester.attempts('Catalog.price'), tester.waits('Catalog.price')]).toEqual([1, []]);
});

describe('waits', () => {
  it('notes Retry-After as the wait', async () => {
    const { tester, catalog } = await catalogWith(RetryTestingModule);
    tester.fail('Catalog.eager', { with: '429', retryAfter: '1h' });
    await catalog.eager();
    expect(tester.waits('Catalog.eager')).toEqual([HOUR]);
  });

  it('never waits for the budget', async () => {
    const { tester, catalog } = await catalogWith(RetryTestingModule);
    tester.fail('Catalog.eager', { times: Infinity }).fail('Catalog.price', { times: Infinity });
    const calls = Array.from({ length: 300 }, () => [catalog.eager(), catalog.price()]);
    await Promise.allSettled(calls.flat());
    expect([tester.attempts('Catalog.eager'), tester.attempts('Catalog.price')]).toEqual([
      900, 900,
    ]);
  });

  it('counts skipped waits against totalTimeout', async () => {
    const { tester, catalog } = await catalogWith(RetryTestingModule);
    tester.fail('Catalog.limited', { times: Infinity });
    await expect(catalog.limited()).rejects.toMatchObject({ status: 503 });
    expect(tester.waits('Catalog.limited')).toEqual([HOUR, HOUR]);
  });
});

describe('an endless call', () => {
  it('is ended, whatever its retryOn and fallback', async () => {
    const { catalog } = await catalogWith(RetryTestingModule);
    const work = broken();
    await expect(catalog.endless(work)).rejects.toMatchObject({
      message: expect.stringContaining('Catalog.endless was still retrying after 1000 tries'),
      cause: work.error,
    });
    expect(work.times).toHaveLength(1000);
  });

  it('is ended when it is only ever refused', async () => {
    const { app, catalog } = await catalogWith(RetryTestingModule.forRoot({ attemptLimit: '20' }));
    await app.init();
    app.get(RetryService).forceOpen('Catalog.endless');
    const ended = { status: 'rejected', reason: { cause: expect.any(CircuitOpenError) } };
    expect(await Promise.allSettled([catalog.endless(), catalog.endless()])).toMatchObject([
      ended,
      ended,
    ]);
  });

  it('is not mistaken for many calls that each retry once', async () => {
    const { tester, catalog } = await catalogWith(RetryTestingModule.forRoot({ attemptLimit: 2 }));
    const calls = Array.from({ length: 50 }, () => catalog.endless(failing(httpError(503))));
    expect(await Promise.all(calls)).toEqual(Array(50).fill('ok'));
    expect(tester.attempts('Catalog.endless')).toBe(100);
  });
});

describe('faults', () => {
  it('come in order: a code, then an error that is not retried', async () => {
    const { app, tester, catalog } = await catalogWith(RetryTestingModule);
    const codes: unknown[] = [];
    app.get(RetryMetricsService).events$.subscribe((e) => 'error' in e && codes.push(e.error.code));
    const bug = new TypeError('bug');
    tester.fail('Catalog.price', { with: 'ECONNRESET' }).fail('Catalog.price', { with: bug });
    await expect(catalog.price()).rejects.toBe(bug);
    expect(codes).toEqual(['ECONNRESET', undefined]);
  });

  it('reach an Observable method', async () => {
    const { tester, catalog } = await catalogWith(RetryTestingModule);
    tester.fail('Catalog.stream', { times: '2' });
    expect(await lastValueFrom(catalog.stream())).toBe('ok');
    expect(tester.attempts('Catalog.stream')).toBe(3);
  });

  it('reach execute by a listed name', async () => {
    const { app, tester } = await catalogWith(RetryTestingModule.forRoot({ names: ['sync'] }));
    tester.fail('sync');
    const options = { name: 'sync', backoff: '1h' };
    expect(await app.get(RetryService).execute(({ attempt }) => attempt, options)).toBe(2);
  });

  it('are forgotten by reset, with attempts and waits', async () => {
    const { tester, catalog } = await catalogWith(RetryTestingModule);
    tester.fail('Catalog.price', { times: Infinity });
    await catalog.price().catch(() => {});
    tester.reset();
    await catalog.price();
    expect([tester.attempts('Catalog.price'), tester.waits('Catalog.price')]).toEqual([1, []]);
  });

  it.each(['fail', 'attempts', 'waits'] as const)('%s refuses a misspelt name', async (action) => {
    const { tester } = await catalogWith(RetryTestingModule);
    expect(() => tester[action]('Catalog.prize')).toThrow("Did you mean 'Catalog.price'?");
  });

  it.each([
    [{ with: 200 }, 'with is 200. Use an HTTP status from 400 to 599'],
    [{ times: -1 }, 'times is -1'],
    [{ time: 2 }, "Did you mean 'times'?"],
    [{ with: 'ECONNRESET', retryAfter: 5 }, 'Only a response has one'],
  ])('refuses %p', async (fault, message) => {
    const { tester } = await catalogWith(RetryTestingModule);
    expect(() => tester.fail('Catalog.price', fault)).toThrow(message);
  });
});
