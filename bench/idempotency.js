// What @Idempotent costs on each store, beside the least that the store must do for the same job:
// two writes for a first use, one read for a duplicate. `idempotent-route.js` does so for a route.
// The raw commands go through the same client, and for memory to a bare Map.
//
//   npm run bench:idempotency -- [methods] [express] [fastify]
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { randomUUID } from 'node:crypto';
import pg from 'pg';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
  PostgresIdempotencyStore,
  RedisIdempotencyStore,
} from '../dist/esm/idempotency/index.js';
import { chosenParts } from './chosen-parts.js';
import { compareRoutes } from './idempotent-route.js';
import { median } from './report.js';
import { loadLaunchers } from './servers.js';

const WARM_UP_ROUNDS = 5;
const ROUNDS = 15;
const CALLS_PER_ROUND = 400;
const CONCURRENCY = 8;
const DAY_MS = 86_400_000;

const order = { sku: 'A-1001', quantity: 2, customer: { id: 42, country: 'NL' } };
const work = async (id, { sku }) => ({ id, sku, total: 1999, status: 'paid' });

async function startApp(store) {
  class Billing {
    charge(id, input) {
      return work(id, input);
    }
  }
  const { prototype } = Billing;
  const charge = Object.getOwnPropertyDescriptor(prototype, 'charge');
  Idempotent({ key: (id) => id })(prototype, 'charge', charge);
  Object.defineProperty(prototype, 'charge', charge);
  class App {}
  Module({
    imports: [IdempotencyModule.forRoot({ store, scope: 'shared' })],
    providers: [Billing],
  })(App);
  const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
  return { app, billing: app.get(Billing) };
}

async function microsecondsPerCall(call, ids) {
  const waiting = ids.values();
  const startedAt = performance.now();
  const lane = async () => {
    for (const id of waiting) await call(id);
  };
  await Promise.all(Array.from({ length: CONCURRENCY }, lane));
  return ((performance.now() - startedAt) * 1000) / ids.length;
}

async function compare(name, store, raw) {
  const { app, billing } = await startApp(store);
  const charge = (id) => billing.charge(id, order);
  const rawFirstUse = async (id) => {
    await raw.claim(id);
    await raw.save(id, JSON.stringify(await work(id, order)));
  };
  const cases = [
    { name: 'first use', calls: [rawFirstUse, charge], samples: [[], []] },
    {
      name: 'duplicate',
      calls: [async (id) => JSON.parse(await raw.read(id)), charge],
      samples: [[], []],
    },
  ];
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    const ids = Array.from({ length: CALLS_PER_ROUND }, () => randomUUID());
    for (const { calls, samples } of cases) {
      for (const side of round % 2 ? [0, 1] : [1, 0]) {
        const sample = await microsecondsPerCall(calls[side], ids);
        if (round >= 0) samples[side].push(sample);
      }
    }
  }
  await app.close();
  return cases.map((each) => {
    const [floor, ours] = each.samples.map(median);
    const [rawUs, idempotentUs, ratio] = [floor, ours, ours / floor].map((n) =>
      Number(n.toFixed(2)),
    );
    return { store: name, case: each.name, 'raw µs': rawUs, '@Idempotent µs': idempotentUs, ratio };
  });
}

function compareMemory() {
  const map = new Map();
  return compare('memory', new MemoryIdempotencyStore(), {
    claim: (id) => map.set(id, 'running'),
    save: (id, text) => map.set(id, text),
    read: (id) => map.get(id),
  });
}

async function compareRedis(url) {
  const redis = new Redis(url);
  return compare('Redis', new RedisIdempotencyStore(redis), {
    claim: (id) => redis.set(id, 'running', 'PX', 30_000, 'NX'),
    save: (id, text) => redis.set(id, text, 'PX', DAY_MS),
    read: (id) => redis.get(id),
  }).finally(() => redis.disconnect());
}

async function comparePostgres(url) {
  const pool = new pg.Pool({ connectionString: url, max: CONCURRENCY }).on('error', () => {});
  await pool.query('CREATE TABLE raw (id text PRIMARY KEY, record text NOT NULL)');
  return compare('PostgreSQL', new PostgresIdempotencyStore(pool), {
    claim: (id) =>
      pool.query(`INSERT INTO raw VALUES ($1, 'running') ON CONFLICT DO NOTHING`, [id]),
    save: (id, text) => pool.query('UPDATE raw SET record = $2 WHERE id = $1', [id, text]),
    read: async (id) =>
      (await pool.query('SELECT record FROM raw WHERE id = $1', [id])).rows[0].record,
  }).finally(() => pool.end());
}

async function on(starting, run) {
  const server = await starting;
  return run(server.url).finally(() => server.stop());
}

const launch = await loadLaunchers();
const PARTS = {
  methods: async () =>
    console.table([
      ...(await compareMemory()),
      ...(await on(launch.redis(), compareRedis)),
      ...(await on(launch.postgres(), comparePostgres)),
    ]),
  express: () => on(launch.redis(), (url) => compareRoutes('express', url)),
  fastify: () => on(launch.redis(), (url) => compareRoutes('fastify', url)),
};
console.log(`Node ${process.version}`);
for (const name of chosenParts(PARTS)) await PARTS[name]();
