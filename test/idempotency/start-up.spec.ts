import { Controller, Injectable, Module, Post, Scope, Sse } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { Observable, of } from 'rxjs';
import { closeAfterTest } from '../support/apps.js';
import { serve, start } from './apps.js';

let runs: number;
beforeEach(() => void (runs = 0));

@Injectable()
class Billing {
  @Idempotent({ key: () => 'a' })
  async charge() {
    return ++runs;
  }
}

@Controller()
class Orders {
  @Post()
  @Idempotent()
  create() {
    return ++runs;
  }
}

describe('without IdempotencyModule', () => {
  it('an app with an @Idempotent route does not start', async () => {
    await expect(
      Test.createTestingModule({ providers: [Billing], controllers: [Orders] }).compile(),
    ).rejects.toThrow(
      'Orders.create has @Idempotent, but the app has no store. Import IdempotencyModule.forRoot',
    );
  });

  it('a method rejects rather than run, even while another app has a store', async () => {
    await start({ providers: [Billing] });
    const app = await Test.createTestingModule({ providers: [Billing] }).compile();
    await expect(app.get(Billing).charge()).rejects.toThrow(
      'Billing.charge has @Idempotent, but its object has no store',
    );
    await expect(new Billing().charge()).rejects.toThrow('has no store');
    expect(runs).toBe(0);
  });
});

describe('names', () => {
  const billingClass = (name?: string) => {
    class Billing {
      @Idempotent({ key: () => 'a', name })
      async charge() {
        return ++runs;
      }
    }
    return Billing;
  };

  it.each([undefined, 'Billing.charge'])(
    'two methods under one name fail (name: %p)',
    async (name) => {
      await expect(start({ providers: [Billing, billingClass(name)] })).rejects.toThrow(
        "would both store under the name 'Billing.charge'",
      );
    },
  );

  it('a name of its own sets a method apart', async () => {
    const Other = billingClass('other');
    const app = await start({ providers: [Billing, Other] });
    expect([await app.get(Billing).charge(), await app.get(Other).charge()]).toEqual([1, 2]);
  });

  it('one class may be provided twice', async () => {
    const app = await start({ providers: [Billing, { provide: 'again', useClass: Billing }] });
    expect([await app.get(Billing).charge(), await app.get('again').charge()]).toEqual([1, 1]);
  });

  it('controllers that inherit a route, or override it, keep their records apart', async () => {
    @Controller('a')
    class A extends Orders {}
    @Controller({ path: 'b', scope: Scope.REQUEST })
    class B extends Orders {}
    @Controller('c')
    class C extends Orders {
      @Post()
      @Idempotent()
      override create() {
        return super.create();
      }
    }
    const { post } = await serve('express', { controllers: [A, B, C] });
    const answers: string[] = [];
    for (const path of ['/a', '/b', '/c', '/a', '/b', '/c']) answers.push((await post(path)).text);
    expect(answers).toEqual(['1', '2', '3', '1', '2', '3']);
  });
});

describe('providers', () => {
  it.each([
    { useFactory: () => new Billing() },
    { useValue: new Billing() },
    { useClass: Billing, scope: Scope.TRANSIENT },
    { useClass: Billing, scope: Scope.REQUEST },
  ])('of every kind are protected: %p', async (provider) => {
    const app = await start({ providers: [{ provide: 'billing', ...provider }] });
    const charge = async () => (await app.resolve('billing')).charge();
    expect([await charge(), await charge()]).toEqual([1, 1]);
  });

  it('can supply the options', async () => {
    @Module({ providers: [MemoryIdempotencyStore], exports: [MemoryIdempotencyStore] })
    class Stores {}
    const idempotency = IdempotencyModule.forRootAsync({
      imports: [Stores],
      inject: [MemoryIdempotencyStore],
      useFactory: async (store: MemoryIdempotencyStore) => ({
        store,
        scope: 'shared',
        ttl: ' 2 h',
      }),
    });
    const app = closeAfterTest(
      await Test.createTestingModule({ imports: [idempotency], providers: [Billing] }).compile(),
    );
    expect([await app.get(Billing).charge(), await app.get(Billing).charge()]).toEqual([1, 1]);
  });
});

describe('a mistake', () => {
  it.each<[any, RegExp]>([
    [{ store: undefined }, /store is undefined. Use a new RedisIdempotencyStore/],
    [{ store: { password: 'secret' } }, /^(?!.*secret).*Use a new RedisIdempotencyStore/],
    [{ scope: undefined }, /scope is undefined. Use a function that names the caller/],
    [{ scope: 'user' }, /scope is 'user'/],
    [{ ttl: 0 }, /ttl is 0/],
    [{ lease: '30 days' }, /lease is '30 days'. Use at most a day/],
    [{ lease: 30 }, /lease is 30\. .*A number is milliseconds/],
    [{ ttl: '600' }, /ttl is '600'\. .*A number is milliseconds/],
    [{ storeTimeout: 5 }, /storeTimeout is 5\. .*A number is milliseconds/],
    [{ leas: '1s' }, /Did you mean 'lease'/],
  ])("in the module's options is named: %p", async (options, message) => {
    await expect(start({}, options)).rejects.toThrow(message);
  });

  it.each<[any, string]>([
    [{ key: 'id' }, "Jobs.run: key is 'id'. Use a function."],
    [{ key: String, required: false }, 'It is for the header'],
    [{ fingerprint: String }, 'It goes with key'],
    [{ classes: [undefined] }, 'classes[0] is undefined'],
  ])("in the decorator's options is named: %p", (options, message) => {
    expect(() => {
      class Jobs {
        @Idempotent(options)
        async run() {}
      }
      return Jobs;
    }).toThrow(message);
  });

  it('of importing the module twice, where one scope would silently win, is caught', async () => {
    const second = IdempotencyModule.forRoot({
      store: new MemoryIdempotencyStore(),
      scope: 'shared',
    });
    await expect(start({ imports: [second], controllers: [Orders] })).rejects.toThrow(
      'imported more than once',
    );
  });

  it('of leaving out key on a method that is no route never runs it', async () => {
    class Jobs {
      @Idempotent()
      run() {
        return ++runs;
      }
    }
    await expect(start({ providers: [Jobs] })).rejects.toThrow('Add the option key');
    expect(() => new Jobs().run()).toThrow('Add the option key');
  });

  it('of a decorator that would drop the protection is caught', async () => {
    const Careless: MethodDecorator = (_target, _key, descriptor: PropertyDescriptor) => {
      const method = descriptor.value;
      descriptor.value = () => method();
    };
    @Controller()
    class Exposed {
      @Post()
      @Careless
      @Idempotent()
      create() {}
    }
    await expect(start({ controllers: [Exposed] })).rejects.toThrow('drops its metadata');
  });

  it('of an event stream is caught', async () => {
    @Controller()
    class Feed {
      @Sse()
      @Idempotent()
      events(): Observable<number> {
        return of(1);
      }
    }
    await expect(start({ controllers: [Feed] })).rejects.toThrow('is an event stream');
  });
});
