import { readOptions } from '../../settings/read-options.js';
import { readName } from '../../settings/readers.js';
import { Setting } from '../../settings/setting.js';
import type { IdempotencyStore } from './idempotency-store.js';

/** The part of an ioredis `Redis` or `Cluster` that the store uses. */
export interface RedisClient {
  eval(script: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
}

export interface RedisIdempotencyStoreOptions {
  /** Starts each key. Give each service that shares a Redis its own. Default: `'idempotency:'`. */
  prefix?: string;
}

const PUT = `local found = redis.call('GET', KEYS[1])
if found and found ~= ARGV[1] then return found end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])`;

const REMOVE = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`;

/** One string for each record, expired by Redis. The client stays its owner's to close. */
export class RedisIdempotencyStore implements IdempotencyStore {
  private readonly prefix: string;

  constructor(
    private readonly client: RedisClient,
    options: RedisIdempotencyStoreOptions = {},
  ) {
    const setting = new Setting('RedisIdempotencyStore');
    // The `redis` package has an `eval` too, which takes other arguments.
    if (typeof client?.eval !== 'function' || !('defineCommand' in client)) {
      setting.child('client').reject(typeof client, 'Use an ioredis client: new Redis(url).');
    }
    this.prefix = readOptions(options, setting, { prefix: readName }).prefix ?? 'idempotency:';
  }

  async put(id: string, claim: string, record: string, ttlMs: number): Promise<string | undefined> {
    const found = await this.client.eval(PUT, 1, this.prefix + id, claim, record, String(ttlMs));
    return (found as string | null) ?? undefined;
  }

  async remove(id: string, claim: string): Promise<void> {
    await this.client.eval(REMOVE, 1, this.prefix + id, claim);
  }
}
