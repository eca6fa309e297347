import {
  CacheInterceptor,
  CacheKey,
  CacheModule,
  CacheTTL,
  CACHE_MANAGER,
} from '@nestjs/cache-manager';
import {
  Controller,
  Get,
  Injectable,
  Param,
  UseInterceptors,
  type ModuleMetadata,
} from '@nestjs/common';
import { Cron, ScheduleModule, SchedulerRegistry, Timeout } from '@nestjs/schedule';
import { ApiOkResponse, ApiOperation, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Test } from '@nestjs/testing';
import { ClsModule, ClsService, ClsServiceManager, UseCls } from 'nestjs-cls';
import {
  Retryable,
  RetryMetricsService,
  RetryModule,
  type RetryableOptions,
} from 'nestjs-retryable';
import { defer, lastValueFrom } from 'rxjs';
import { boot, closeAfterTest } from '../support/apps.js';
import { failing } from '../support/entry-points.js';
import { never, settle, useFakeTime } from '../support/fake-time.js';

async function serve({ imports = [], ...metadata }: ModuleMetadata) {
  const builder = Test.createTestingModule({
    ...metadata,
    imports: [RetryModule.forRoot(), ...imports],
  });
  const app = closeAfterTest((await builder.compile()).createNestApplication());
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const get = async (path: string, headers = {}) => (await fetch(url + path, { headers })).text();
  return { app, get };
}

describe.each(['above', 'below'])('with their decorators %s ours', (place) => {
  /** Decorators apply from the bottom up. */
  function RetryableWith(theirs: any[], options: RetryableOptions = {}): MethodDecorator {
    const ours = Retryable({ backoff: 1, ...options });
    const stack = place === 'above' ? [...theirs, ours] : [ours, ...theirs];
    return (target, key, descriptor) => Reflect.decorate(stack, target, key, descriptor);
  }

  it('nestjs-cls gives every attempt a context', async () => {
    const seen: string[] = [];
    const work = failing(new Error(), new Error());
    let contexts = 0;
    @Injectable()
    class Job {
      @RetryableWith([UseCls({ generateId: true, idGenerator: () => `id${++contexts}` })])
      async run() {
        seen.push(ClsServiceManager.getClsService().getId());
        return work();
      }
    }
    const { app, metrics } = await boot({ imports: [ClsModule.forRoot()], providers: [Job] });
    expect(await app.get(Job).run()).toBe('ok');
    expect(seen).toEqual(place === 'above' ? ['id1', 'id1', 'id1'] : ['id1', 'id2', 'id3']);
    expect(metrics.get('Job.run').attempts).toBe(3);
  });

  it('@nestjs/schedule runs the retried method', async () => {
    const [timeoutWork, cronWork] = [failing(new Error()), failing(new Error())];
    @Injectable()
    class Jobs {
      @RetryableWith([Timeout(1)])
      async soon() {
        timeoutWork();
      }

      @RetryableWith([Cron('0 0 1 1 *', { name: 'yearly', disabled: true })])
      async yearly() {
        cronWork();
      }
    }
    const { app, metrics } = await boot({ imports: [ScheduleModule.forRoot()], providers: [Jobs] });
    const recovered = (method: string) =>
      new Promise<void>((resolve) => {
        if (metrics.get(method).successes > 0) resolve();
        metrics.events$.subscribe(
          (e) => e.type === 'recovered' && e.method === method && resolve(),
        );
      });
    await app.get(SchedulerRegistry).getCronJob('yearly').fireOnTick();
    await Promise.all([recovered('Jobs.soon'), recovered('Jobs.yearly')]);
    expect([timeoutWork.times.length, cronWork.times.length]).toEqual([2, 2]);
  });

  it('@nestjs/swagger documents the route', async () => {
    const work = failing(new Error());
    @Controller()
    class Prices {
      @RetryableWith([
        Get(':sku'),
        ApiOperation({ summary: 'A price' }),
        ApiOkResponse({ description: 'Found' }),
      ])
      async price(@Param('sku') sku: string) {
        return `${sku} ${work()}`;
      }
    }
    const { app, get } = await serve({ controllers: [Prices] });
    expect(
      SwaggerModule.createDocument(app, new DocumentBuilder().build()).paths['/{sku}'].get,
    ).toMatchObject({
      operationId: 'Prices_price',
      summary: 'A price',
      parameters: [{ name: 'sku', in: 'path', schema: { type: 'string' } }],
      responses: { 200: { description: 'Found' } },
    });
    expect(await get('/tea')).toBe('tea ok');
  });

  it('@nestjs/cache-manager keeps the result of the retry', async () => {
    const work = failing(new Error());
    @Controller()
    class Prices {
      @RetryableWith([
        Get(),
        UseInterceptors(CacheInterceptor),
        CacheKey('price'),
        CacheTTL(3_600_000),
      ])
      async price() {
        return work();
      }
    }
    const { app, get } = await serve({ imports: [CacheModule.register()], controllers: [Prices] });
    expect([await get('/'), await get('/')]).toEqual(['ok', 'ok']);
    expect(app.get(RetryMetricsService).get('Prices.price')).toMatchObject({
      calls: 1,
      attempts: 2,
    });
    expect(await app.get(CACHE_MANAGER).ttl('price')).toBeGreaterThan(Date.now() + 3_000_000);
  });
});

describe('the context of nestjs-cls', () => {
  it.each(['middleware', 'interceptor'])(
    'reaches every attempt of a request, from its %s',
    async (mount) => {
      @Controller()
      class Tenants {
        private readonly seen: Record<string, string[]> = { a: [], b: [] };
        constructor(private readonly cls: ClsService) {}

        @Get(':tenant')
        @Retryable({ backoff: 5 })
        async find(@Param('tenant') tenant: string) {
          if (this.seen[tenant].push(this.cls.get('tenant')) < 3) throw new Error('down');
          return this.seen[tenant].join();
        }
      }
      const setup = (cls: ClsService, from: any) =>
        cls.set('tenant', (from.headers ?? from.switchToHttp().getRequest().headers).tenant);
      const imports = [ClsModule.forRoot({ [mount]: { mount: true, setup } })];
      const { get } = await serve({ imports, controllers: [Tenants] });
      const answers = await Promise.all(['a', 'b'].map((tenant) => get(`/${tenant}`, { tenant })));
      expect(answers).toEqual(['a,a,a', 'b,b,b']);
    },
  );

  describe('on fake time', () => {
    useFakeTime();

    it.each(['promise', 'stream'])('survives timeouts, waits and queues, in a %s', async (kind) => {
      const cls = ClsServiceManager.getClsService();
      const seen: Record<string, string[]> = { a: [], b: [], c: [] };
      const note = (step: string, tenant: string) =>
        seen[tenant].push(`${step} ${cls.get('tenant')}`);
      const attempt = (tenant: string) => (note('attempt', tenant), never());
      const options = {
        maxAttempts: 2,
        attemptTimeout: 50,
        budget: { burst: 1, perSecond: 100 },
        rateLimit: { limit: 1, per: 10, maxWait: '1s' },
        onRetry: () => void note('onRetry', cls.get('tenant')),
        fallback: (_: unknown, tenant: any) => note('fallback', tenant),
      };
      @Injectable()
      class Slow {
        @Retryable(options)
        async promise(tenant: string) {
          return attempt(tenant);
        }

        @Retryable(options)
        stream(tenant: string) {
          return defer(() => attempt(tenant));
        }
      }
      const slow = (await boot({ providers: [Slow] })).app.get(Slow);
      const call = (tenant: string) =>
        kind === 'promise' ? slow.promise(tenant) : lastValueFrom(slow.stream(tenant));
      await settle(
        Promise.all(
          Object.keys(seen).map((tenant) => cls.runWith({ tenant } as never, () => call(tenant))),
        ),
      );
      for (const [tenant, steps] of Object.entries(seen)) {
        expect(steps).toEqual(
          ['attempt', 'onRetry', 'attempt', 'fallback'].map((step) => `${step} ${tenant}`),
        );
      }
    });
  });
});
