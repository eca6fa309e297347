import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { RetryModule } from 'nestjs-retryable';
import { Idempotent, PostgresIdempotencyStore } from 'nestjs-retryable/idempotency';
import { closeLater } from '../classify/loopback.js';
import { start } from '../idempotency/apps.js';
import { pgPool } from '../writes/sql/clients.js';

export const KEYED = { key: (key: string) => key, fingerprint: () => 0 };
export const TRANSACTIONAL = { ...KEYED, transactional: true };

export type Pay = (key: string, work: () => unknown) => Promise<any>;

export const retries = () => RetryModule.forRoot({ defaults: { backoff: 1, budget: false } });

/** A store with an empty table of its own. */
export function newStore(url: string, table = `records_${randomUUID().slice(0, 8)}`) {
  const pool = pgPool(url, { max: 4, idleTimeoutMillis: 200 });
  closeLater(() => pool.end());
  return { table, store: new PostgresIdempotencyStore(pool, { table }) };
}

/** Starts an app whose `pay(key, work)` runs `work` beneath `decorators`, the outermost first. */
export async function startShop(options: object, decorators: any[] = [Idempotent(TRANSACTIONAL)]) {
  const decorated: MethodDecorator = (target, key, descriptor) =>
    Reflect.decorate(decorators, target, key, descriptor) as typeof descriptor;

  @Injectable()
  class Shop {
    @decorated
    async pay(_key: string, work: () => unknown): Promise<any> {
      return work();
    }
  }

  const app = await start({ imports: [retries()], providers: [Shop] }, options);
  const shop = app.get(Shop);
  return (key: string, work: () => unknown) => shop.pay(key, work);
}
