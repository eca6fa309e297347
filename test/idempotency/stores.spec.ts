import {
  MemoryIdempotencyStore,
  PostgresIdempotencyStore,
  RedisIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import pg from 'pg';
import { advance, useFakeTime } from '../support/fake-time.js';
import { startPglite } from '../support/pglite-server.js';
import type { TestServer } from '../support/server-process.js';
import { storeContract } from './store-contract.js';

describe('MemoryIdempotencyStore', () => {
  storeContract(() => new MemoryIdempotencyStore());

  describe('when full', () => {
    useFakeTime();

    it('takes the result of a running method, and new keys once old ones expire', async () => {
      const store = new MemoryIdempotencyStore({ maxBytes: '100' });
      await store.put('a', 'claim', 'claim', 5000);
      await expect(store.put('b', 'claim', 'claim', 5000)).rejects.toThrow('is full');
      expect(await store.put('a', 'claim', 'result', 5000)).toBeUndefined();
      await advance(5000);
      expect(await store.put('b', 'claim', 'claim', 5000)).toBeUndefined();
    });
  });
});

describe('PostgresIdempotencyStore on PGlite', () => {
  let server: TestServer;
  let pool: pg.Pool;

  beforeAll(async () => {
    server = await startPglite();
    pool = new pg.Pool({ connectionString: server.url, max: 1 });
  }, 120_000);

  afterAll(async () => {
    await pool.end();
    await server.stop();
  });

  storeContract(() => new PostgresIdempotencyStore(pool));
});

describe('a mistake in making a store', () => {
  it.each(['a"b', 'a; DROP TABLE b', 'a.b.c', '', 'x'.repeat(57)])(
    'refuses the table name %p',
    (table) => {
      expect(() => new PostgresIdempotencyStore(new pg.Pool(), { table })).toThrow(
        "Use 'table' or 'schema.table'",
      );
    },
  );

  it('refuses a URL in place of a client, without showing it', () => {
    const url: any = 'redis://:secret@localhost';
    expect(() => new RedisIdempotencyStore(url)).toThrow(/^(?!.*secret).*Use an ioredis client/);
    expect(() => new PostgresIdempotencyStore(url)).toThrow(/^(?!.*secret).*Use a pg pool/);
  });
});
