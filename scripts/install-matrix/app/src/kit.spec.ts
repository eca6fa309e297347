import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Backoff, Retryable, RetryModule } from 'nestjs-retryable';
import { RetryTester, RetryTestingModule } from 'nestjs-retryable/testing';

@Injectable()
class Orders {
  @Retryable({ backoff: Backoff.linear('1m') })
  async find(): Promise<string> {
    return 'found';
  }

  @Retryable({ maxAttempts: Infinity, budget: { burst: 1, perSecond: 0.001 } })
  async sync(): Promise<never> {
    throw new Error('down');
  }
}

const setups = {
  'no forRoot': () => [RetryTestingModule],
  'forRoot before the kit': () => [RetryModule.forRoot(), RetryTestingModule],
  'forRoot after the kit': () => [RetryTestingModule.forRoot(), RetryModule.forRoot()],
};

describe.each(Object.entries(setups))('with %s', (_, imports) => {
  it.each([false, true])('fails twice with 503, and does not wait (init: %s)', async (init) => {
    const app = await Test.createTestingModule({
      imports: imports(),
      providers: [Orders],
    }).compile();
    if (init) await app.init();
    const retries = app.get(RetryTester).fail('Orders.find', { times: 2, with: 503 });

    expect(await app.get(Orders).find()).toBe('found');
    expect(retries.attempts('Orders.find')).toBe(3);
    expect(retries.waits('Orders.find')).toEqual([60_000, 120_000]);
    await app.close();
  });

  it('does not wait for a call made while the app is put together', async () => {
    let runs = 0;
    @Injectable()
    class Secrets {
      @Retryable({ backoff: '1m' })
      async load(): Promise<number> {
        if (++runs < 2) throw new Error('down');
        return runs;
      }
    }
    const secret = {
      provide: 'secret',
      inject: [Secrets],
      useFactory: (secrets: Secrets) => secrets.load(),
    };
    const app = await Test.createTestingModule({
      imports: imports(),
      providers: [Secrets, secret],
    }).compile();
    expect(app.get('secret')).toBe(2);
    await app.close();
  });
});

it('ends an endless call, without a wait for the budget', async () => {
  const app = await Test.createTestingModule({
    imports: [RetryTestingModule],
    providers: [Orders],
  }).compile();
  await expect(app.get(Orders).sync()).rejects.toThrow('still retrying after 1000 tries');
  await app.close();
});

it('keeps its policy when useMocker fills in for missing providers', async () => {
  const builder = Test.createTestingModule({ imports: [RetryTestingModule], providers: [Orders] });
  const app = await builder
    .useMocker(() => new Proxy({}, { get: (_, key) => (key === 'then' ? undefined : () => {}) }))
    .compile();
  app.get(RetryTester).fail('Orders.find');
  expect(await app.get(Orders).find()).toBe('found');
  expect(app.get(RetryTester).waits('Orders.find')).toEqual([60_000]);
  await app.close();
});
