import { randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';
import { jest } from '@jest/globals';
import KeyvRedis from '@keyv/redis';
import { CACHE_MANAGER, CacheModule, type Cache } from '@nestjs/cache-manager';
import {
  All,
  Controller,
  HttpException,
  Inject,
  Injectable,
  Logger,
  Param,
  Req,
} from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { RpcException, Transport } from '@nestjs/microservices';
import { Queue } from 'bullmq';
import connectPg from 'connect-pg-simple';
import { RedisStore } from 'connect-redis';
import session from 'express-session';
import { Retryable, RetryService } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  PostgresIdempotencyStore,
  RedisIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import pg from 'pg';
import { concat, lastValueFrom, of, throwError, timer } from 'rxjs';
import { startApp } from '../deferred/queue-app.js';
import { serve } from '../instrument/http-server/http-app.js';
import {
  clientOf,
  messageWire,
  serve as serveRpc,
  tcp,
  type Wire,
} from '../instrument/rpc/services.js';
import { boot, closeAfterTest } from '../support/apps.js';
import { failing } from '../support/entry-points.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { IOREDIS, ioredis, NODE_REDIS, opened, QUICKLY, unavailable } from './redis-clients.js';

Logger.overrideLogger(false);

// The throttler is CommonJS and requires Nest's ES modules, which jest can do only from Node 24.9 on.
for (const name of ['@nestjs/common', '@nestjs/core']) {
  const real = await import(name);
  jest.doMock(name, () => real);
}
const require = createRequire(import.meta.url);
const { ThrottlerGuard, ThrottlerModule } = require('@nestjs/throttler');
const { ThrottlerStorageRedisService } = require('@nest-lab/throttler-storage-redis');

const servers = {} as Record<'Redis' | 'PostgreSQL', TestServer>;
const BACKENDS = ['Redis', 'PostgreSQL'] as const;
let pool: pg.Pool;
let redis: any;

beforeAll(async () => {
  [servers.Redis, servers.PostgreSQL] = await Promise.all([startRedis(), startPostgres()]);
  pool = new pg.Pool({ connectionString: servers.PostgreSQL.url });
  await pool.query('CREATE TABLE orders (id serial); CREATE TABLE users (last_seen int)');
}, 120_000);

afterAll(async () => {
  await pool.end();
  await Promise.all(Object.values(servers).map((server) => server.stop()));
});

beforeEach(async () => {
  redis = ioredis(IOREDIS['ioredis 6'], servers.Redis.url);
  await redis.flushall();
  await pool.query('TRUNCATE orders, users; INSERT INTO users VALUES (0)');
});

const insertOrder = () => pool.query('INSERT INTO orders DEFAULT VALUES');
const orders = async () => (await pool.query('SELECT FROM orders')).rowCount;
const touchUser = () => pool.query('UPDATE users SET last_seen = last_seen + 1');
const touches = async () => (await pool.query('SELECT last_seen FROM users')).rows[0].last_seen;

async function answerTo(method: string, url: string) {
  const response = await fetch(url, { method });
  await response.arrayBuffer();
  return [response.status, response.headers.has('retry-not-allowed') ? 'flagged' : 'unflagged'];
}

@Controller()
class Statuses {
  @All('status/:code') fail(@Param('code') code: string) {
    throw new HttpException('Failed', Number(code));
  }
}

describe.each(BACKENDS)('with a cache and a throttler on Redis, and sessions on %s', (backend) => {
  async function start() {
    const sessions =
      backend === 'Redis'
        ? new RedisStore({
            client: await opened(
              NODE_REDIS['node-redis 6'].createClient({ url: servers.Redis.url }),
            ),
          })
        : new (connectPg(session))({
            pool,
            createTableIfMissing: true,
            pruneSessionInterval: false,
          });
    const storage = new ThrottlerStorageRedisService(redis);
    const cacheStore = new KeyvRedis(servers.Redis.url);

    @Controller()
    class Visits {
      constructor(@Inject(CACHE_MANAGER) private readonly cache: Cache) {}

      @All('visit') visit(@Req() request: any) {
        return this.count(request.session, failing(unavailable(), unavailable()));
      }

      @Retryable(QUICKLY)
      async count(visitor: any, work: () => unknown) {
        visitor.visits = (visitor.visits ?? 0) + 1;
        await new Promise((resolve) => visitor.save(resolve));
        await this.cache.mset([{ key: 'visits', value: visitor.visits }]);
        await this.cache.wrap(randomUUID(), () => 'price', 1000);
        await this.cache.del('stale');
        await storage.increment('outgoing', 1000, 100, 1000, 'default');
        work();
        return { cached: await this.cache.get('visits'), session: visitor.id };
      }
    }

    const { url } = await serve({
      imports: [
        CacheModule.register({ stores: [cacheStore] }),
        ThrottlerModule.forRoot({ throttlers: [{ ttl: 60_000, limit: 1 }], storage }),
      ],
      controllers: [Visits, Statuses],
      providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
      prepare: (app) =>
        app
          .use(session({ store: sessions, secret: 'test', resave: true, saveUninitialized: true }))
          .use((request: any, _: unknown, next: () => void) => request.session.save(next)),
    });
    closeAfterTest({ close: () => cacheStore.disconnect() });
    const stored = (id: string) =>
      new Promise((resolve) => sessions.get(id, (_, found) => resolve(found)));
    return { url, stored };
  }

  it('a call keeps its retries', async () => {
    const { url, stored } = await start();
    const body: any = await (await fetch(`${url}/visit`, { method: 'POST' })).json();

    expect(body.cached).toBe(3);
    expect(await stored(body.session)).toMatchObject({ visits: 3 });
  });

  it("neither a POST's 503 nor the throttler's 429 is flagged", async () => {
    const { url } = await start();
    expect(await answerTo('POST', `${url}/status/503`)).toEqual([503, 'unflagged']);
    expect(await answerTo('POST', `${url}/status/503`)).toEqual([429, 'unflagged']);
  });
});

describe.each([
  ['UPDATE', touchUser, touches],
  ['INCR', () => redis.incr('seen'), async () => Number(await redis.get('seen'))],
])("a guard's %s", (_, write, written) => {
  const providers = [
    { provide: APP_GUARD, useValue: { canActivate: () => write().then(() => true) } },
  ];

  it.each([
    ['GET', 503, 'unflagged'],
    ['POST', 429, 'unflagged'],
    ['POST', 503, 'flagged'],
  ])('leaves a %s that ends in %i %s', async (method, status, flag) => {
    const { url } = await serve({ controllers: [Statuses], providers });
    expect(await answerTo(method, `${url}/status/${status}`)).toEqual([status, flag]);
    expect(await written()).toBe(1);
  });

  it("flags an RPC's error reply", async () => {
    const { port } = await serveRpc(tcp, () => Promise.reject(new RpcException('Failed')), {
      metadata: { providers },
    });
    expect(await sendsUntilGivenUp(tcp, port)).toBe(1);
    expect(await written()).toBe(1);
  });
});

async function sendsUntilGivenUp(wire: Wire, port: number) {
  const { retry } = await boot();
  const client = clientOf(wire.options(port));
  let sends = 0;
  const send = () => (sends++, lastValueFrom(client.send('run', {})));
  await retry.execute(send, { ...QUICKLY, retryOn: () => true }).catch(() => {});
  return sends;
}

it("the replies that Nest's Redis transport publishes are no writes of their handler", async () => {
  const { port } = servers.Redis;
  const options = () => ({ transport: Transport.REDIS, options: { host: '127.0.0.1', port } });
  const wire = { ...messageWire('Redis', options), newPort: async () => port };
  await serveRpc(wire, () =>
    concat(
      of('first'),
      timer(20),
      throwError(() => new RpcException('Failed')),
    ),
  );

  expect(await sendsUntilGivenUp(wire, port)).toBe(3);
});

describe.each(BACKENDS)('@Idempotent on %s', (backend) => {
  async function start(work: () => unknown, safeToRepeat = false) {
    @Injectable()
    class Checkout {
      runs = 0;

      @Idempotent({ key: (id: string) => id, safeToRepeat })
      async run(_id: string) {
        this.runs++;
        await work();
      }
    }
    const store =
      backend === 'Redis' ? new RedisIdempotencyStore(redis) : new PostgresIdempotencyStore(pool);
    const { app, retry } = await boot({
      imports: [IdempotencyModule.forRoot({ store, scope: 'shared' })],
      providers: [Checkout],
    });
    return { checkout: app.get(Checkout), retry };
  }

  async function runsOfTwoTries(work: () => Promise<unknown>, safeToRepeat?: boolean) {
    const { checkout } = await start(
      () => work().then(() => Promise.reject(unavailable())),
      safeToRepeat,
    );
    const id = randomUUID();
    await expect(checkout.run(id)).rejects.toMatchObject({ status: 503 });
    await expect(checkout.run(id)).rejects.toMatchObject({ status: 503 });
    return checkout.runs;
  }

  it('holds back no retry by the commands of its store', async () => {
    const { checkout, retry } = await start(() => {});
    const work = failing(unavailable(), unavailable());
    await retry.execute(() => checkout.run(randomUUID()).then(work), QUICKLY);
    expect(checkout.runs).toBe(3);
  });

  it('stores a failure that follows an INSERT or an INCR', async () => {
    expect([await runsOfTwoTries(insertOrder), await orders()]).toEqual([1, 1]);
    expect([await runsOfTwoTries(() => redis.incr('n')), await redis.get('n')]).toEqual([1, '1']);
  });

  it('releases its key after an INSERT with safeToRepeat', async () => {
    expect([await runsOfTwoTries(insertOrder, true), await orders()]).toEqual([2, 2]);
  });

  it('releases its key after a read, or a write that was rolled back', async () => {
    const rolledBack = async () => {
      const client = await pool.connect();
      for (const sql of ['BEGIN', 'INSERT INTO orders DEFAULT VALUES', 'ROLLBACK'])
        await client.query(sql);
      client.release();
    };
    expect(await runsOfTwoTries(orders)).toBe(2);
    expect([await runsOfTwoTries(rolledBack), await orders()]).toEqual([2, 0]);
  });
});

describe.each(BACKENDS)('the deferred queue on %s', (backend) => {
  const deferred = { backoff: 1, maxAttempts: 3 };
  const thenFail = (work: () => Promise<unknown>) => () =>
    work().then(() => Promise.reject(unavailable()));

  it('holds back no retry by its own commands', async () => {
    const {
      app,
      service,
      orders: producer,
      reaches,
    } = await startApp(servers[backend], { deferred, work: thenFail(orders) });
    await producer.notify();
    await reaches({ deadLetters: 1 });
    const work = failing(unavailable(), unavailable());
    const lookAtQueue = () => Promise.all([service.counts(), service.deadLetters()]).then(work);

    expect(await app.get(RetryService).execute(lookAtQueue, QUICKLY)).toBe('ok');
  });

  it('keeps the attempts of a job that updates a row and a counter, and then meets a 503', async () => {
    const work = thenFail(() => Promise.all([touchUser(), redis.incr('n')]));
    const { orders: producer, deadLetter } = await startApp(servers[backend], { deferred, work });
    await producer.notify();
    await deadLetter();

    expect([await touches(), await redis.get('n')]).toEqual([3, '3']);
  });

  it('does not run a job again that has added one to another queue', async () => {
    const mail = new Queue('mail', { connection: redis });
    const work = thenFail(() => mail.add('receipt', {}));
    const {
      orders: producer,
      deadLetter,
      runs,
    } = await startApp(servers[backend], { deferred, work });
    await producer.notify();
    await deadLetter();

    expect([runs.length, await mail.getWaitingCount()]).toEqual([1, 1]);
    await mail.close();
  });
});
