import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import pg from 'pg';
import { eventually, range } from '../consumers/consumer-app.js';
import { countsOf, newQueue, withChannel } from '../consumers/rabbitmq-queue.js';
import { closeAfterTest } from '../support/apps.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRabbitMq } from '../support/rabbitmq-server.js';
import type { TestServer } from '../support/server-process.js';
import { load } from './processes.js';

const SEED = Number(process.env.CRASH_SEED ?? 1);
const ORDERS = 1800;
const KILLS = 10;

let postgres: TestServer;
let rabbitMq: TestServer;
let database: pg.Client;

beforeAll(async () => {
  [postgres, rabbitMq] = await Promise.all([startPostgres(), startRabbitMq()]);
  database = new pg.Client(postgres.url);
  await database.connect();
  // Nothing but the library keeps an order from a second entry.
  await database.query('CREATE TABLE entries (id integer NOT NULL)');
}, 120_000);

afterAll(async () => {
  await database.end();
  await Promise.all([postgres.stop(), rabbitMq.stop()]);
});

const entries = async (): Promise<number[]> =>
  (await database.query('SELECT id FROM entries ORDER BY id')).rows.map((row) => row.id);

/** The consumer's dependency. */
async function startRates() {
  const state = { downUntil: 0, refused: 0 };
  const server = createServer((_, response) => {
    const isDown = Date.now() < state.downUntil;
    if (isDown) state.refused++;
    response.writeHead(isDown ? 503 : 200).end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  closeAfterTest({ close: async () => server.close().closeAllConnections() });
  return { state, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

it(`applies each of 2,000 messages once, through ten kills, a broker's restart and an outage (seed ${SEED})`, async () => {
  const source = await newQueue(rabbitMq.url, { prefetchCount: 20 });
  const rates = await startRates();
  // A duplicate comes right behind its first, or long after it.
  const ids = range(ORDERS).flatMap((id) => (id % 9 === 8 ? [id, id % 2 ? id : id >> 1] : [id]));
  expect(ids).toHaveLength(2000);
  await withChannel(rabbitMq.url, (channel) => {
    for (const id of ids) {
      const body = Buffer.from(JSON.stringify({ pattern: source.pattern, data: { id } }));
      channel.sendToQueue(source.options.queue, body, { persistent: true });
    }
    return channel.waitForConfirms();
  });

  const settings = {
    databaseUrl: postgres.url,
    joins: true,
    ratesUrl: rates.url,
    server: { transport: source.transport, options: source.options },
  };
  const lives = fc.sample(fc.integer({ min: 40, max: 110 }), { numRuns: KILLS, seed: SEED });
  // Between a commit and its ack is where a crash does most harm, and chance alone might miss it.
  const loadNth = (nth: number) =>
    load('ledger', { ...settings, diesAtCommit: nth % 3 === 0 ? lives[nth] : undefined });
  let consumer = loadNth(0);
  for (const [nth, transactions] of lives.entries()) {
    const next = loadNth(nth + 1);
    if (nth % 3 !== 0) void consumer.hasBegun(transactions).then(consumer.kill);
    await consumer.start();
    expect(await consumer.exited).toBe('SIGKILL');
    consumer = next;
  }

  const underWay = consumer.hasBegun(100);
  await consumer.start();
  await underWay;
  rates.state.downUntil = Date.now() + 5000;
  await consumer.hasBegun(150);
  expect(rates.state.refused).toBeGreaterThan(0);
  await rabbitMq.kill();
  expect((await entries()).length).toBeLessThan(ORDERS);
  await rabbitMq.restart();

  await eventually(async () => {
    const { ready, dead } = await countsOf(source);
    expect((await entries()).length + dead).toBeGreaterThanOrEqual(ORDERS);
    expect(ready).toBe(0);
  }, 120_000);
  // Longer than a duplicate waits between two looks. What is still unsettled then goes back to the queue.
  await sleep(3000);
  consumer.kill();
  await eventually(() =>
    withChannel(rabbitMq.url, async (channel) =>
      expect((await channel.checkQueue(source.options.queue)).consumerCount).toBe(0),
    ),
  );
  expect(await countsOf(source)).toEqual({ ready: 0, dead: 0 });
  expect(await entries()).toEqual(range(ORDERS));
}, 300_000);
