import { DeferredRetryService } from 'nestjs-retryable/deferred';
import { RetryTestingModule } from 'nestjs-retryable/testing';
import { EMPTY, eventually } from '../deferred/queue-app.js';
import {
  callee,
  inTurn,
  ok,
  reset,
  status,
  until,
  type Answer,
} from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { startDatabase, type Database } from './database.js';

let database: Database;
let recipe: typeof import('./an-outbox.js');

beforeAll(async () => {
  const columns = { id: { type: String, primary: true }, sku: { type: String } };
  database = await startDatabase({ name: 'order', columns });
  process.env.DATABASE_URL = database.server.url;
  recipe = await import('./an-outbox.js');
});
afterAll(() => database.stop());

async function start(answer: Answer) {
  const { url, received } = await callee(answer);
  process.env.WAREHOUSE_URL = url.slice(0, -1);
  const { app } = await boot({
    imports: [database.module, recipe.OrdersModule, RetryTestingModule],
  });
  const deferred = app.get(DeferredRetryService);
  return {
    place: (id: string) => app.get(recipe.Orders).place(id, 'book'),
    /** The keys that the warehouse has seen, once it has had `count` requests and no job is left. */
    shipped: async (count: number) => {
      await until(() => received.length >= count);
      await eventually(async () => expect(await deferred.counts()).toEqual(EMPTY));
      return received.map(({ headers }) => headers['idempotency-key']);
    },
  };
}

const isStored = (id: string) => database.db.manager.existsBy('order', { id });

it('ships under one key through an outage and a lost reply', async () => {
  const { place, shipped } = await start(inTurn(status(503), reset, ok));
  await place('a');
  expect(await shipped(3)).toEqual(['a', 'a', 'a']);
  expect(await isStored('a')).toBe(true);
});

it('leaves neither an order nor a job when the caller is cut off before COMMIT', async () => {
  const { place, shipped } = await start(ok);
  database.proxy.next(/COMMIT/, 'dropRequest');
  await expect(place('b')).rejects.toThrow('Connection terminated');
  await place('c');
  expect(await shipped(1)).toEqual(['c']);
  expect(await isStored('b')).toBe(false);
});

it('ships the order when the caller is cut off just after COMMIT', async () => {
  const { place, shipped } = await start(ok);
  database.proxy.next(/COMMIT/, 'dropReply');
  await expect(place('d')).rejects.toThrow('Connection terminated');
  expect(await shipped(1)).toEqual(['d']);
  expect(await isStored('d')).toBe(true);
});
