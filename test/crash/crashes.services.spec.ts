import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import pg from 'pg';
import { eventually } from '../deferred/queue-app.js';
import { startPostgres } from '../support/postgres-server.js';
import type { TestServer } from '../support/server-process.js';
import { load, newSocket, type Service } from './processes.js';
import { post } from './services/post.js';
import type { Settings } from './services/service.js';

const SEED = Number(process.env.CRASH_SEED ?? 1);
const CLIENTS = 8;
const WITHIN_MS = 300_000;

let server: TestServer;
let database: pg.Client;
let databases = 0;
let databaseUrl: string;

beforeAll(async () => {
  server = await startPostgres();
}, 120_000);
afterAll(() => server.stop());

async function connect(url: string) {
  const client = new pg.Client(url);
  await client.connect();
  return client;
}

beforeEach(async () => {
  const name = `shop_${++databases}`;
  const owner = await connect(server.url);
  await owner.query(`CREATE DATABASE ${name}`);
  await owner.end();
  databaseUrl = new URL(name, server.url).href;
  database = await connect(databaseUrl);
  // Nothing but the library keeps an order from a second update.
  await database.query(`
    CREATE TABLE payments (id integer PRIMARY KEY);
    CREATE TABLE order_updates (id integer NOT NULL)`);
});
afterEach(() => database.end());

const idsOf = async (query: string): Promise<number[]> =>
  (await database.query(`${query} ORDER BY id`)).rows.map((row) => row.id);

/** A process is killed a moment after it has begun some transactions, or right after a commit. */
type Crash = { transactions: number; thenMs: number } | { diesAtCommit: number };

/** Where a crash does most harm, and which chance alone might miss. */
const AFTER_A_COMMIT: Crash = { diesAtCommit: 20 };

function atRandom(numRuns: number, seed: number): Crash[] {
  const crash = fc.record({
    // Few enough that every crash comes while there is work left.
    transactions: fc.integer({ min: 20, max: 70 }),
    thenMs: fc.integer({ min: 0, max: 20 }),
  });
  return fc.sample(crash, { numRuns, seed, unbiased: true });
}

/** Starts a service again after each of its crashes. Gives how each process ended, once one stays up. */
async function runThrough(
  crashes: Crash[],
  service: Service,
  settings: Settings,
  up: Set<Service>,
) {
  const endings: unknown[] = [];
  let next = load(service, { ...settings, ...crashes[0] });
  for (const [index, crash] of crashes.entries()) {
    const current = next;
    next = load(service, { ...settings, ...crashes[index + 1] });
    if ('transactions' in crash) {
      void current
        .hasBegun(crash.transactions)
        .then(() => sleep(crash.thenMs))
        .then(current.kill);
    }
    await current.start();
    up.add(service);
    endings.push(await current.exited);
    up.delete(service);
  }
  await next.start();
  up.add(service);
  return endings;
}

/** Takes `count` payments, of which every tenth is declined, and waits until no job is left. */
async function takePayments(
  count: number,
  joins: boolean,
  crashes: Record<'payments' | 'orders', Crash[]>,
) {
  const [socket, ordersSocket] = [newSocket(), newSocket()];
  const up = new Set<Service>();
  const endings = Promise.all([
    runThrough(crashes.payments, 'payments', { databaseUrl, joins, socket, ordersSocket }, up),
    runThrough(crashes.orders, 'orders', { databaseUrl, joins, socket: ordersSocket }, up),
  ]);

  const accepted: number[] = [];
  let taken = 0;
  async function client() {
    while (taken < count) {
      const id = ++taken;
      const [outcome, status] = id % 10 === 0 ? ['declined', 402] : ['accepted', 201];
      await eventually(async () => {
        // Or one service would be through all payments while the other is starting.
        if (up.size < 2) throw new Error('A service is down');
        expect(await post(socket, `/payments/${id}/${outcome}`)).toBe(status);
      }, 60_000);
      if (outcome === 'accepted') accepted.push(id);
    }
  }
  await Promise.all(Array.from({ length: CLIENTS }, client));
  expect(await endings).toEqual(
    [crashes.payments, crashes.orders].map((each) => each.map(() => 'SIGKILL')),
  );
  await eventually(async () => {
    const { rows } = await database.query('SELECT state, failed_reason FROM bullmq.job LIMIT 5');
    expect(rows).toEqual([]);
  }, 60_000);

  const payments = await idsOf('SELECT id FROM payments');
  expect(payments).toEqual(accepted.sort((a, b) => a - b));
  return { payments, updates: await idsOf('SELECT id FROM order_updates') };
}

it(
  `updates an order once for each committed payment, through 21 crashes of each service (seed ${SEED})`,
  async () => {
    const { payments, updates } = await takePayments(2000, true, {
      payments: [AFTER_A_COMMIT, ...atRandom(20, SEED)],
      orders: [AFTER_A_COMMIT, ...atRandom(20, -SEED)],
    });
    expect(payments).toHaveLength(1800);
    expect(updates).toEqual(payments);
  },
  WITHIN_MS,
);

it(
  'loses an update and doubles another, if the job and the record are outside the transaction',
  async () => {
    const { payments, updates } = await takePayments(300, false, {
      payments: [AFTER_A_COMMIT, ...atRandom(2, SEED)],
      orders: [AFTER_A_COMMIT, ...atRandom(2, -SEED)],
    });
    expect(payments.filter((id) => !updates.includes(id))).not.toEqual([]);
    expect(updates.filter((id, index) => id === updates[index - 1])).not.toEqual([]);
  },
  WITHIN_MS,
);

it(
  'has one effect for 200 duplicates on two processes, when the holder dies between its commit and its answer',
  async () => {
    const sockets = [newSocket(), newSocket()];
    const replicas = sockets.map((socket) =>
      load('orders', { databaseUrl, socket, joins: true, diesAtCommit: 1 }),
    );
    await Promise.all(replicas.map((replica) => replica.start()));

    // As a client behind a load balancer: it asks again while it gets no answer, or "in progress".
    const duplicate = (_: unknown, turn: number) =>
      eventually(async () => {
        const status = await post(sockets[turn++ % 2], '/orders/7/paid', 'order-7');
        expect([409, 503]).not.toContain(status);
        return status;
      }, 60_000);
    const statuses = await Promise.all(Array.from({ length: 200 }, duplicate));

    expect(await Promise.race(replicas.map(({ exited }) => exited))).toBe('SIGKILL');
    expect(statuses).toEqual(Array(200).fill(410));
    expect(await idsOf('SELECT id FROM order_updates')).toEqual([7]);
    const fixture = new URL('../idempotency/fixtures/records-v1-committed.json', import.meta.url);
    const { rows } = await database.query('SELECT record::json FROM idempotency_records');
    expect(rows[0].record).toEqual({
      ...JSON.parse(readFileSync(fixture, 'utf8')).route.record,
      fingerprint: expect.any(String),
      holder: expect.any(String),
    });
  },
  WITHIN_MS,
);
