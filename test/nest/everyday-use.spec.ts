import { jest } from '@jest/globals';
import { Injectable, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { CircuitOpenError, Retryable, RetryModule } from 'nestjs-retryable';
import { repeat, take } from 'rxjs';
import { boot, closeAfterTest } from '../support/apps.js';

const feature = () => RetryModule.forFeature({ policies: { local: { maxAttempts: 1 } } });
const fail = () => Promise.reject(new Error('down'));

describe('an auto-mocker that answers for every token', () => {
  const mockOfAnything = () =>
    new Proxy({}, { get: (mock, key) => (key === 'then' ? undefined : (mock[key] ??= jest.fn())) });

  it.each([
    ['with', () => [RetryModule.forRoot({ defaults: { maxAttempts: 2 } })], 2],
    ['without', () => [], 3],
  ])('leaves a method its policy, %s the module', async (_, imports, attempts) => {
    @Injectable()
    class Client {
      @Retryable({ backoff: 0 })
      async run(work) {
        return work();
      }
    }
    const builder = Test.createTestingModule({ imports: imports(), providers: [Client] });
    const app = closeAfterTest(await builder.useMocker(mockOfAnything).compile());
    const work = jest.fn(fail);
    await expect(app.get(Client).run(work)).rejects.toThrow('down');
    expect(work).toHaveBeenCalledTimes(attempts);
  });
});

describe("a module's own policy", () => {
  it.each([Scope.DEFAULT, Scope.REQUEST, Scope.TRANSIENT])(
    'reaches a call from a constructor, in scope %d',
    async (scope) => {
      @Injectable({ scope })
      class Pool {
        readonly ready = this.connect().catch((error) => error);

        @Retryable('local')
        async connect() {
          return 'connected';
        }
      }
      const { app, metrics } = await boot({ imports: [feature()], providers: [Pool] });
      expect(await (await app.resolve(Pool)).ready).toBe('connected');
      expect(Object.keys(metrics.snapshot().methods)).toEqual(['Pool.connect']);
    },
  );

  it('reaches a static method', async () => {
    @Injectable()
    class Rates {
      @Retryable('local')
      static async load() {
        return 'loaded';
      }
    }
    const { metrics } = await boot({ imports: [feature()], providers: [Rates] });
    expect(await Rates.load()).toBe('loaded');
    expect(metrics.get('Rates.load').successes).toBe(1);
  });

  it('reaches the providers of a lazy module', async () => {
    @Injectable()
    class Reports {
      @Retryable('local')
      async build() {
        return 'built';
      }
    }
    @Module({ imports: [feature()], providers: [Reports] })
    class ReportsModule {}
    const { app } = await boot();
    const loaded = await app.get(LazyModuleLoader).load(() => ReportsModule, { logger: false });
    expect(await loaded.get(Reports).build()).toBe('built');
  });
});

it('counts an override, not the method that it hides, as Class.method', async () => {
  class Base {
    @Retryable()
    async find() {}
  }
  @Injectable()
  class Users extends Base {
    @Retryable({ maxAttempts: 5 })
    override async find() {}
  }
  const { app, metrics } = await boot({ providers: [Users] });
  await app.get(Users).find();
  expect(metrics.get('Users.find').calls).toBe(1);
});

it('gives an event once to a subscriber that subscribes anew on each', async () => {
  const { retry, metrics } = await boot();
  const seen = jest.fn();
  metrics.events$.pipe(take(1), repeat(100)).subscribe(seen);
  await expect(retry.execute(fail, { maxAttempts: 1 })).rejects.toThrow('down');
  expect(seen).toHaveBeenCalledTimes(1);
});

it('keeps a breaker for each name that execute counts as (other)', async () => {
  const { retry } = await boot();
  for (let n = 0; n < 1000; n++) await retry.execute(() => n, { name: `host ${n}` });
  const options = { maxAttempts: 1, circuitBreaker: true };
  const broken = () => retry.execute(fail, { ...options, name: 'broken' });
  for (let n = 0; n < 20; n++) await expect(broken()).rejects.toThrow('down');
  await expect(broken()).rejects.toBeInstanceOf(CircuitOpenError);
  expect(await retry.execute(() => 'fine', { ...options, name: 'healthy' })).toBe('fine');
});

describe('a backoff from a config file', () => {
  it('needs no tuning', async () => {
    const { retry } = await boot();
    const onRetry = jest.fn();
    const backoff = JSON.parse('{ "strategy": "linear", "base": "2ms" }');
    await expect(retry.execute(fail, { backoff, onRetry })).rejects.toThrow('down');
    expect(onRetry.mock.calls).toMatchObject([[{ waitMs: 2 }], [{ waitMs: 4 }]]);
  });

  it('is refused when a key would be ignored', async () => {
    const backoff = JSON.parse('{ "strategy": "linear", "base": 2, "max": 9, "tuning": {} }');
    await expect(boot({}, { defaults: { backoff } })).rejects.toThrow(
      'defaults.backoff.max is 9. There is no such option.',
    );
  });
});

describe('overrideProvider', () => {
  @Injectable()
  class Client {
    @Retryable('local')
    async run(work) {
      return work();
    }
  }
  class FakeClient extends Client {}

  it.each([
    ['useClass', FakeClient],
    ['useValue', new FakeClient()],
    ['useFactory', { factory: () => new FakeClient() }],
  ])("gives a stand-in from %s the module's policy", async (how, standIn) => {
    const imports = [RetryModule.forRoot(), feature()];
    const builder = Test.createTestingModule({ imports, providers: [Client] });
    const app = closeAfterTest(await builder.overrideProvider(Client)[how](standIn).compile());
    const work = jest.fn(fail);
    await expect(app.get<Client>(Client).run(work)).rejects.toThrow('down');
    expect(work).toHaveBeenCalledTimes(1);
  });
});
