import { inspect } from 'node:util';
import { Injectable, Module, Scope, SetMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Retryable, RetryConfigError, RetryModule } from 'nestjs-retryable';
import {
  Deferred,
  DeferredQueueError,
  DeferredRetryModule,
  DeferredRetryService,
} from 'nestjs-retryable/deferred';
import { closeAfterTest } from '../support/apps.js';
import { freePort } from '../support/free-port.js';

/** Nothing listens there: a call that gets as far as the backend fails with DeferredQueueError. */
let options;
beforeAll(async () => {
  options = {
    queue: 'payments',
    postgres: `postgres://127.0.0.1:${await freePort()}/none`,
    worker: false,
  };
});

const compile = (
  providers: any[],
  imports = [RetryModule.forRoot(), DeferredRetryModule.forRoot(options)],
) =>
  Test.createTestingModule({ imports, providers })
    .setLogger({ log() {}, warn() {}, error() {} })
    .compile();
const start = async (...setup: Parameters<typeof compile>) =>
  closeAfterTest(await (await compile(...setup)).init());

function provider(deferred?, scope?: Scope) {
  @Injectable({ scope })
  class Orders {
    @Deferred(deferred)
    async notify() {}
  }
  return Orders;
}

describe('a @Deferred method', () => {
  it('fails start-up without DeferredRetryModule', async () => {
    await expect(start([provider()], [RetryModule.forRoot()])).rejects.toThrow(
      /Orders.notify is @Deferred, but has no queue. Import .* DeferredRetryModule.forRoot/,
    );
  });

  it('rejects its calls in an app with neither module', async () => {
    const Orders = provider();
    await expect((await start([Orders], [])).get(Orders).notify()).rejects.toThrow('has no queue');
  });

  it.each([Scope.REQUEST, Scope.TRANSIENT])('fails start-up in scope %s', async (scope) => {
    await expect(start([provider({}, scope)])).rejects.toThrow(
      'Orders.notify: @Deferred needs a singleton',
    );
  });

  it('fails start-up if its class depends on a request', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class Caller {}
    @Injectable()
    class Receipts {
      constructor(readonly caller: Caller) {}
      @Deferred()
      async send() {}
    }
    await expect(start([Caller, Receipts])).rejects.toThrow(
      'Receipts.send: @Deferred needs a singleton',
    );
  });

  it('rejects a call on an object that no worker would have', async () => {
    const Orders = provider();
    await start([Orders]);
    await expect(new Orders().notify()).rejects.toThrow("not one of the app's providers");
  });

  it('fails start-up if another would store under its name', async () => {
    await expect(start([provider(), { provide: 'other', useClass: provider() }])).rejects.toThrow(
      "would both store jobs as 'Orders.notify'",
    );
  });

  it('works on aliases, factories, subclasses and overrides, also before init()', async () => {
    const Orders = provider();
    class Inheriting extends Orders {}
    class Overriding extends Orders {
      @Deferred()
      override async notify() {}
    }
    const app = await compile([
      Orders,
      Overriding,
      { provide: 'alias', useFactory: (orders) => orders, inject: [Orders] },
      { provide: 'made', useFactory: () => new Inheriting() },
    ]);
    await expect(closeAfterTest(app).get(Orders).notify()).rejects.toThrow(DeferredQueueError);
    await app.init();
    for (const token of ['alias', 'made', Overriding]) {
      await expect(app.get(token).notify()).rejects.toThrow(DeferredQueueError);
    }
  });

  it('keeps its name and metadata', () => {
    class Orders {
      @Deferred()
      @SetMetadata('role', 'clerk')
      async notify() {}
    }
    const notify = Reflect.get(Orders.prototype, 'notify');
    expect([notify.name, Reflect.getMetadata('role', notify)]).toEqual(['notify', 'clerk']);
  });

  it('is refused on a static method', () => {
    expect(() => {
      class Orders {
        @Deferred()
        static async notify() {}
      }
      return Orders;
    }).toThrow('Orders.notify: @Deferred is on a static method');
  });

  it("is refused above @Retryable, whose key would hide the job's", () => {
    expect(() => {
      class Orders {
        @Retryable()
        async price() {}
        @Retryable()
        @Deferred()
        async ship() {}
        @Deferred()
        @Retryable()
        async notify() {}
      }
      return Orders;
    }).toThrow('Orders.notify: @Retryable is below @Deferred');
  });

  it.each([
    [{ maxAtempts: 3 }, "Did you mean 'maxAttempts'?"],
    [{ hedge: { after: 5 } }, 'It has no meaning for a job in a queue'],
    [{ name: 'a\0b' }, 'printable characters'],
    [{ fallback: 'missing' }, 'There is no such method'],
    ['unknown', 'There is no such policy'],
  ])('refuses the options %j', async (deferred, message) => {
    await expect((async () => start([provider(deferred)]))()).rejects.toThrow(message);
  });
});

describe('DeferredRetryModule', () => {
  const withOptions = (...all: any[]) =>
    start([], [RetryModule.forRoot(), ...all.map((each) => DeferredRetryModule.forRoot(each))]);

  it('needs RetryModule', async () => {
    await expect(start([], [DeferredRetryModule.forRoot(options)])).rejects.toThrow(
      'Import RetryModule.forRoot()',
    );
  });

  it('is imported once', async () => {
    await expect(withOptions(options, { ...options, queue: 'other' })).rejects.toThrow('twice');
  });

  it('takes its options from another provider, as they come from the environment', async () => {
    @Module({ providers: [{ provide: 'name', useValue: ' mail ' }], exports: ['name'] })
    class Config {}
    const deferred = DeferredRetryModule.forRootAsync({
      imports: [Config],
      inject: ['name'],
      useFactory: async (queue: string) => ({ ...options, queue, worker: 'FALSE', lease: '10 s' }),
    });
    const app = await start([], [RetryModule.forRoot(), deferred]);
    expect(app.get(DeferredRetryService).queue.name).toBe('mail');
  });

  it.each([
    [{ queue: undefined }, 'queue is undefined'],
    [{ queue: 'a:b' }, 'without a colon'],
    [{ postgres: undefined }, 'exactly one of redis and postgres'],
    [{ postgres: undefined }, 'Both are undefined, as an unset environment variable is'],
    [{ redis: 'redis://127.0.0.1' }, 'exactly one of redis and postgres'],
    [{ redis: 'redis://127.0.0.1' }, 'Both are set'],
    [{ postgres: 'mysql://user:hunter2@127.0.0.1' }, 'starts with postgres://'],
    [{ postgres: 'postgres://user:hunter2#1@127.0.0.1/shop' }, 'percent-encode'],
    [{ postgres: { connectionString: 'postgres://user:hunter2/1@127.0.0.1' } }, 'percent-encode'],
    [{ postgres: undefined, redis: 'redis://:hunter2#1@127.0.0.1' }, 'percent-encode'],
    [{ postgres: undefined, redis: { url: 'redis://:hunter2?1@127.0.0.1' } }, 'percent-encode'],
    [{ postgres: { connect() {}, password: 'hunter2' } }, 'postgres is a client'],
    [{ postgres: { schema: 'a"; DROP' } }, 'postgres.schema is'],
    [{ postgress: 'postgres://user:hunter2@127.0.0.1' }, "Did you mean 'postgres'?"],
    [{ concurrency: 0 }, 'concurrency is 0'],
    [{ lease: 30 }, 'A number is milliseconds'],
  ])('refuses %j, and shows no password', async (wrong, message) => {
    const error = await withOptions({ ...options, ...wrong }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(RetryConfigError);
    expect(error.message).toContain(message);
    expect(inspect(error)).not.toContain('hunter2');
  });

  it("takes pg's URL for a socket, which has no host", async () => {
    const postgres = `postgres://user:pass@/shop?host=${process.cwd()}/no-server`;
    const service = (await withOptions({ ...options, postgres })).get(DeferredRetryService);
    await expect(service.counts()).rejects.toThrow(DeferredQueueError);
  });

  it('refuses a page of dead letters past its limit', async () => {
    const service = (await withOptions(options)).get(DeferredRetryService);
    await expect(service.deadLetters({ limit: 1001 })).rejects.toThrow('from 1 to 1000');
  });
});
