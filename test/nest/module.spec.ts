import { Inject, Injectable, Module, Scope } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { REQUEST } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import {
  Backoff,
  Retryable,
  RetryMetricsService,
  RetryModule,
  RetryService,
} from 'nestjs-retryable';
import { boot, closeAfterTest } from '../support/apps.js';
import { broken } from '../support/entry-points.js';

class Client {
  @Retryable({ backoff: 0 })
  async run(work) {
    return work();
  }
}

/** How many attempts `call` makes at work that always fails. */
async function attemptsOf(call: (work) => Promise<unknown>) {
  const work = broken();
  await expect(call(work)).rejects.toBe(work.error);
  return work.times.length;
}
const attemptsBy = (client: Client) => attemptsOf((work) => client.run(work));
const attempts = (maxAttempts) => ({ defaults: { maxAttempts } });
const compile = async (metadata) =>
  closeAfterTest(await Test.createTestingModule(metadata).compile());
const moduleOf = (metadata) => ({ module: class Feature {}, ...metadata });
const soon = <T>(value: T) => new Promise<T>((resolve) => setTimeout(resolve, 5, value));

describe('precedence', () => {
  @Injectable()
  class Orders {
    constructor(readonly retry: RetryService) {}
    @Retryable({
      policy: 'orders',
      maxAttempts: 2,
      totalTimeout: undefined,
      budget: false,
      backoff: 0,
    })
    async place() {}
  }

  it('goes from the method, by its policy and its module, to the app and the built-in defaults', async () => {
    const feature = RetryModule.forFeature({
      defaults: { maxAttempts: 7, attemptTimeout: '3s', totalTimeout: '1m' },
    });
    const { retry } = await boot(
      { imports: [moduleOf({ imports: [feature], providers: [Orders] })] },
      {
        defaults: {
          maxAttempts: 8,
          attemptTimeout: '4s',
          totalTimeout: '2m',
          maxRetryAfter: 0,
          budget: true,
        },
        policies: {
          orders: {
            maxAttempts: 6,
            attemptTimeout: '2s',
            backoff: '1s',
            retryOn: [503, { when: RangeError, backoff: 5 }],
          },
        },
      },
    );
    expect(retry.describe()).toMatchObject([
      {
        method: 'Orders.place',
        options: {
          maxAttempts: { value: 2, source: 'method' },
          budget: { value: false, source: 'method' },
          backoff: { value: 'fixed(0 ms)', source: 'method' },
          attemptTimeout: { value: 2000, source: 'RetryModule.forRoot policies.orders' },
          retryOn: { value: [{ when: ['503'] }, { when: ['RangeError'], backoff: 'fixed(5 ms)' }] },
          totalTimeout: { value: 60_000, source: 'RetryModule.forFeature defaults' },
          maxRetryAfter: { value: 0, source: 'RetryModule.forRoot defaults' },
          dependency: { value: 'Orders.place', source: 'built-in' },
        },
        worstCase: { attempts: 2, backoffMs: 5, durationMs: 4005 },
      },
    ]);
  });

  it.each([
    [{}, [3, 600, Infinity]],
    [{ totalTimeout: '5s' }, [3, 600, 5000]],
    // Errors of both kinds in one call: the rule's first wait, then the policy's second.
    [{ retryOn: [503, { when: 429, backoff: 300 }] }, [3, 700, Infinity]],
    [{ attemptTimeout: '1s' }, [3, 600, 133_000]],
    [{ attemptTimeout: '1s', maxAttempts: 1, backoff: () => 1 }, [1, 0, 1000]],
    [
      { attemptTimeout: '1s', maxAttempts: Infinity, backoff: 0, maxRetryAfter: 0 },
      [Infinity, 0, Infinity],
    ],
    [
      { retryOn: { when: 503, maxAttempts: 5, backoff: Backoff.linear('3s') } },
      [5, 30_000, Infinity],
    ],
    [{ backoff: () => 1 }, [3, Infinity, Infinity]],
  ])('describes the worst case of %p', async (defaults, expected) => {
    class Subject {
      @Retryable()
      async run() {}
    }
    const { retry } = await boot({ providers: [Subject] }, { defaults });
    expect(Object.values(retry.describe()[0].worstCase)).toEqual(expected);
  });

  it("keeps a module's policies to its own providers and their RetryService", async () => {
    const providers = (name) => [
      { provide: name, useClass: Client },
      {
        provide: `${name} service`,
        inject: [RetryService],
        useFactory: (retry) => ({ run: (work) => retry.execute(work, { backoff: 0 }) }),
      },
    ];
    const inner = moduleOf({ providers: providers('inner') });
    const a = moduleOf({
      imports: [RetryModule.forFeature(attempts(4)), inner],
      providers: providers('a'),
    });
    const { app } = await boot(
      { imports: [a, RetryModule.forFeature(attempts(5))], providers: providers('root') },
      attempts(2),
    );
    const counts: number[] = [];
    for (const name of ['inner', 'a', 'root'])
      counts.push(await attemptsBy(app.get(name)), await attemptsBy(app.get(`${name} service`)));
    expect(counts).toEqual([2, 2, 4, 4, 5, 5]);
  });
});

describe('binding', () => {
  const scoped = { inject: [REQUEST], useFactory: () => new Client() };
  const kinds = {
    singleton: () => ({ useClass: Client }),
    transient: () => ({ useClass: Client, scope: Scope.TRANSIENT }),
    'request-scoped': () => ({ useClass: Client, scope: Scope.REQUEST }),
    factory: () => ({ useFactory: () => soon(new Client()) }),
    'request-scoped factory': () => ({ ...scoped, scope: Scope.REQUEST }),
    'transient factory': () => ({ useFactory: () => new Client(), scope: Scope.TRANSIENT }),
    value: () => ({ useValue: new Client() }),
  };
  const appWith = (provider, maxAttempts) =>
    compile({
      imports: [
        RetryModule.forRoot(),
        moduleOf({
          imports: [RetryModule.forFeature(attempts(maxAttempts))],
          providers: [{ provide: Client, ...provider }],
        }),
      ],
    });

  describe.each(['compile', 'init'])('after %s()', (stage) => {
    it.each(Object.keys(kinds))(
      'gives a %s the policies and metrics of its own app',
      async (kind) => {
        const apps = [await appWith(kinds[kind](), 2), await appWith(kinds[kind](), 5)];
        if (stage === 'init') for (const app of apps) await app.init();
        for (const app of apps) await attemptsBy(await app.resolve(Client));
        expect(apps.map((app) => app.get(RetryMetricsService).get('Client.run').attempts)).toEqual([
          2, 5,
        ]);
      },
    );
  });

  it('binds the objects of a factory that is scoped by its dependencies', async () => {
    const app = await (await appWith(scoped, 5)).init();
    expect(await attemptsBy(await app.resolve(Client))).toBe(5);
  });

  it('gives an object made with new the only running app, or else the built-in defaults', async () => {
    const client = new Client();
    const counts = [await attemptsBy(client)];
    const first = await boot({}, attempts(2));
    counts.push(await attemptsBy(client));
    await boot({}, attempts(5));
    counts.push(await attemptsBy(client));
    await first.app.close();
    expect([...counts, await attemptsBy(client)]).toEqual([3, 2, 3, 5]);
  });

  it('has slow options ready for a call made during boot', async () => {
    const app = await compile({
      imports: [RetryModule.forRootAsync({ useFactory: () => soon(attempts(5)) })],
      providers: [Client, { provide: 'attempts', inject: [Client], useFactory: attemptsBy }],
    });
    expect(app.get('attempts')).toBe(5);
  });

  it('closes although a shutdown hook awaits a waiting call', async () => {
    @Injectable()
    class Poller {
      outcome?: Promise<unknown>;
      @Retryable({ maxAttempts: Infinity, backoff: '1h' })
      async poll() {
        throw 'down';
      }
      async onModuleDestroy() {
        await this.outcome;
      }
    }
    const { app } = await boot({ providers: [Poller] });
    const poller = app.get(Poller);
    poller.outcome = poller.poll().catch((error) => error);
    await soon(0);
    await app.close();
    expect(await poller.outcome).toBe('down');
  });
});

describe('forRootAsync', () => {
  @Injectable()
  class Options {
    createRetryOptions = () => soon(attempts(4));
  }
  const config = ConfigModule.forRoot({ ignoreEnvFile: true, load: [() => ({ ATTEMPTS: '4' })] });

  it.each([
    [
      'useFactory with @nestjs/config',
      {
        imports: [config],
        inject: [ConfigService],
        useFactory: (c: ConfigService) => attempts(c.get('ATTEMPTS')),
      },
    ],
    ['useClass', { useClass: Options }],
    [
      'useExisting',
      { imports: [moduleOf({ providers: [Options], exports: [Options] })], useExisting: Options },
    ],
  ])('takes %s', async (_, options) => {
    const app = await compile({
      imports: [RetryModule.forRootAsync(options)],
      providers: [Client],
    });
    expect(await attemptsBy(app.get(Client))).toBe(4);
  });

  it('takes options from a class that is itself decorated', async () => {
    @Injectable()
    class Vault {
      constructor(@Inject(Client) readonly client: Client) {}
    }
    @Module({ imports: [RetryModule.forFeature({})], providers: [Vault, Client], exports: [Vault] })
    class VaultModule {}
    const useFactory = async ({ client }: Vault) => attempts(2 + (await attemptsBy(client)));
    const app = await compile({
      imports: [RetryModule.forRootAsync({ imports: [VaultModule], inject: [Vault], useFactory })],
    });
    expect(await attemptsBy(app.get(Client))).toBe(5);
  });

  it('needs exactly one source', () => {
    expect(() => RetryModule.forRootAsync({})).toThrow(
      'exactly one of useFactory, useClass and useExisting',
    );
  });
});

describe('start-up', () => {
  async function startWith(options, root = {}, scope = Scope.DEFAULT) {
    @Injectable({ scope })
    class Catalog {
      @Retryable(options)
      async price() {}
    }
    const app = await Test.createTestingModule({
      imports: [RetryModule.forRoot(root)],
      providers: [Catalog],
    }).compile();
    await closeAfterTest({
      close: () => app.close().catch(() => {}),
      init: () => app.init(),
    }).init();
    return app.get(RetryService).describe()[0].options;
  }

  it.each([
    [{ maxAttempts: 0 }, 'maxAttempts is 0. Use a whole number of 1 or more'],
    [{ maxAttempts: 2.5 }, 'maxAttempts is 2.5. Use a whole number'],
    [{ maxAttempts: NaN }, 'maxAttempts is NaN. Use a whole number'],
    [{ maxAttempts: '' }, "maxAttempts is ''. Use a whole number"],
    [{ maxAttempts: '1.000' }, "maxAttempts is '1.000'. Use a whole number"],
    [{ maxAttempts: null }, 'maxAttempts is null. Use a whole number'],
    [{ maxAtempts: 2 }, "maxAtempts is 2. There is no such option. Did you mean 'maxAttempts'?"],
    [
      { attemptTimeout: '2 secnds' },
      "attemptTimeout is '2 secnds'. Use milliseconds, or one number with a unit",
    ],
    [{ attemptTimeout: '1,5s' }, "attemptTimeout is '1,5s'. Use milliseconds"],
    [{ attemptTimeout: '1.500' }, "attemptTimeout is '1.500'. Use milliseconds"],
    [
      { totalTimeout: 0 },
      "totalTimeout is 0. Use a duration above zero such as '2s', or false for no limit.",
    ],
    [{ backoff: -1 }, 'backoff is -1. Use a duration'],
    [{ backoff: Backoff.linear('soon') }, "backoff is 'soon'. Use milliseconds"],
    [{ backoff: Backoff.random('2s', '1s') }, 'backoff.max is 1000. Use 2000 ms or more.'],
    [
      { backoff: Backoff.exponential(1, { factor: 0.5 }) },
      'backoff.factor is 0.5. Use a number of 1 or more.',
    ],
    [
      { backoff: Reflect.get(Backoff, 'exponential') },
      'backoff is [Function: exponential]. Call it',
    ],
    [{ retryOn: [503, undefined] }, 'retryOn[1] is undefined. Use an error class'],
    [{ retryOn: { backoff: 1 } }, "retryOn is { backoff: 1 }. Add 'when'"],
    [{ retryAt: 'outer' }, "retryAt is 'outer'. Use one of 'innermost', 'here', 'everyLevel'."],
    [{ idempotent: 'maybe' }, "idempotent is 'maybe'. Use true or false."],
    [{ fallback: 'cached' }, "fallback is 'cached'. There is no such method."],
    ['order', "policy is 'order'. There is no such policy. Did you mean 'orders'?"],
    ['constructor', "policy is 'constructor'. There is no such policy. Use one of: orders."],
  ])('fails on %p', async (options, message) => {
    for (const scope of [Scope.DEFAULT, Scope.REQUEST]) {
      await expect(startWith(options, { policies: { orders: {} } }, scope)).rejects.toThrow(
        `Catalog.price: ${message}`,
      );
    }
  });

  it.each([
    [
      { policies: { unused: { maxAttempts: 0 } } },
      'RetryModule.forRoot: policies.unused.maxAttempts is 0.',
    ],
    [
      { default: {} },
      "RetryModule.forRoot: default is {}. There is no such option. Did you mean 'defaults'?",
    ],
  ])("fails on the module's %j", async (root, message) => {
    await expect(startWith({}, root)).rejects.toThrow(message);
  });

  it.each([
    [[RetryModule.forRoot(), RetryModule.forRoot()], 'forRoot is imported more than once'],
    [
      [RetryModule.forRoot(), RetryModule.forFeature({}), RetryModule.forFeature({})],
      'forFeature more than once',
    ],
  ])('fails on an import that is repeated', async (imports, message) => {
    const app = await Test.createTestingModule({ imports }).compile();
    await expect(app.init()).rejects.toThrow(message);
    await app.close();
  });

  it.each([
    ['maxAttempts', [' 3 ', '3', '3.0'], 3],
    ['maxAttempts', ['Infinity', 'infinity'], Infinity],
    ['attemptTimeout', ['3000', '3s', '3 s', ' 3S ', '3\u00a0s', '3 seconds', '0.05m'], 3000],
    ['attemptTimeout', [false, 'false', 'OFF', Infinity], Infinity],
    ['detached', ['true', 'TRUE', 'yes', '1', 1], true],
    ['idempotent', ['false', 'False', '0'], false],
    ['retryAt', ['everyLevel', 'EVERYLEVEL '], 'everyLevel'],
  ])('reads %s written as any of %p', async (option, spellings, value) => {
    for (const spelling of spellings)
      expect((await startWith({ [option]: spelling }))[option].value).toBe(value);
  });

  it('refuses a decorator on a property', () => {
    expect(() => (Retryable() as any)({}, 'price')).toThrow('@Retryable is not on a method');
  });

  it.each([
    [{ maxAttempts: 0 }, 'RetryService.execute: maxAttempts is 0.'],
    [
      'orders',
      "policy is 'orders'. There is no such policy. Define it in RetryModule.forRoot({ policies }).",
    ],
    [{ circuitBreaker: true }, "Add 'name' or 'dependency'"],
    [{ fallback: 'cached' }, 'There is no such method'],
    [{ signal: new AbortController() }, 'Use an AbortSignal.'],
  ])('rejects execute with %p, without running it', async (options, message) => {
    const { retry } = await boot();
    const work = broken();
    await expect(retry.execute(work, options as any)).rejects.toThrow(message);
    expect(work.times).toEqual([]);
  });
});
