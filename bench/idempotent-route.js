// An @Idempotent route on Redis, beside the same route with two raw writes: a claim before its work,
// and its answer after. That one takes no fingerprint of the body. It runs in the same app, with
// `RetryModule.forRoot()`, and also in a bare app without this library.
//
// The servers, each a process of its own, take short turns under load from this one. A figure is the
// median ratio of neighbouring turns. Every request has a new key, and must leave a record.
import 'reflect-metadata';
import { Redis } from 'ioredis';
import { fork } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { fileURLToPath } from 'node:url';
import { check, median, percent, printTable, whole } from './report.js';

const TARGET = 85;
const SIDES = ['bare', 'raw', 'ours'];
const CONNECTIONS = 16;
const TURNS = 7;
const DAY_MS = 86_400_000;

const line = (n) => ({ sku: `A-${1000 + n}`, quantity: 1 + (n % 9), cents: 1999, gift: n % 2 > 0 });
const lines = (count) => ({
  customer: { id: 42, country: 'NL' },
  lines: Array.from({ length: count }, (_, n) => line(n)),
});
const text = (bytes) => ({ document: randomBytes(bytes * 0.75).toString('base64') });

/** Each body, which the answer repeats; the requests of one turn; and the turns to warm up. */
const BODIES = {
  '100 B': [lines(1), 800, 15],
  '10 KB of objects': [lines(175), 200, 2],
  '10 KB of text': [text(10_000), 300, 2],
  '1 MB of objects': [lines(17_200), 5, 2],
  '1 MB of text': [text(1_000_000), 10, 2],
};

export async function compareRoutes(platform, url) {
  const redis = new Redis(url);
  const servers = await Promise.all(SIDES.map((side) => start(platform, side, url)));
  const rows = [];
  try {
    for (const name in BODIES) rows.push(await compare(servers, redis, name));
  } finally {
    for (const server of servers) server.stop();
    redis.disconnect();
  }
  const head = [
    'Body and answer',
    'Two raw writes',
    '@Idempotent',
    'Share',
    'CPU, µs',
    'Share of a bare app',
  ];
  printTable(`Requests a second on ${platform}; the target is ${TARGET}%`, head, rows);
}

async function compare(servers, redis, name) {
  console.error(`${name} ...`);
  const [value, requests, warmUpTurns] = BODIES[name];
  const body = Buffer.from(JSON.stringify(value));
  const rounds = [];
  for (let round = -warmUpTurns; round < TURNS; round++) {
    const turns = {};
    for (const side of round % 2 ? SIDES : SIDES.toReversed()) {
      await redis.flushall();
      turns[side] = await servers[SIDES.indexOf(side)].take(body, requests);
      const stored = await redis.strlen(await redis.randomkey());
      if ((await redis.dbsize()) !== requests || stored < body.length)
        throw new Error(`Not every answer of ${name} was stored`);
    }
    if (round >= 0) rounds.push(turns);
  }
  const middle = (read) => median(rounds.map(read));
  const rate = (side) => whole(middle((turns) => (requests * 1000) / turns[side].ms));
  const cpu = (side) => whole(middle((turns) => turns[side].cpuUs / requests));
  const share = (side) => middle((turns) => (100 * turns[side].ms) / turns.ours.ms);
  check(share('raw') >= TARGET, `${TARGET}% of the raw route's requests a second, ${name}`);
  const cpus = `${cpu('ours')} against ${cpu('raw')}`;
  return [name, rate('raw'), rate('ours'), percent(share('raw')), cpus, percent(share('bare'))];
}

async function start(...args) {
  const child = fork(new URL(import.meta.url), args);
  const [port] = await once(child, 'message');
  const sockets = Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1'));
  async function cpuUs() {
    child.send('cpu');
    return (await once(child, 'message'))[0];
  }
  return {
    async take(body, requests) {
      const before = await cpuUs();
      const startedAt = performance.now();
      const drive = async (socket) => {
        while (requests-- > 0) await post(socket, body);
      };
      await Promise.all(sockets.map(drive));
      return { ms: performance.now() - startedAt, cpuUs: (await cpuUs()) - before };
    },
    stop() {
      for (const socket of sockets) socket.destroy();
      child.disconnect();
    },
  };
}

/** Not Node's client, which would take as much of the processor as the server does. */
function post(socket, body) {
  return new Promise((resolve, reject) => {
    let unread;
    socket.on('data', function read(bytes) {
      if (unread === undefined) {
        const head = bytes.toString('latin1', 0, bytes.indexOf('\r\n\r\n') + 4);
        if (!head.startsWith('HTTP/1.1 201')) return reject(new Error(String(bytes)));
        unread = head.length + Number(/content-length: (\d+)/i.exec(head)[1]);
      }
      if ((unread -= bytes.length) > 0) return;
      socket.off('data', read);
      resolve();
    });
    socket.cork();
    socket.write(
      'POST / HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\n' +
        `idempotency-key: ${randomUUID()}\r\ncontent-length: ${body.length}\r\n\r\n`,
    );
    socket.write(body);
    socket.uncork();
  });
}

async function serve(platform, side, url) {
  process.on('disconnect', () => process.exit());
  const { Body, Controller, Headers, Module, Post } = await import('@nestjs/common');
  const { NestFactory } = await import('@nestjs/core');
  const redis = new Redis(url);
  const work = async (order) => ({ status: 'paid', order });

  class Orders {
    async raw(order, key) {
      if (!(await redis.set(key, 'running', 'PX', 30_000, 'NX'))) throw new Error('A duplicate');
      const answer = await work(order);
      await redis.set(key, JSON.stringify(answer), 'PX', DAY_MS);
      return answer;
    }

    idempotent(order) {
      return work(order);
    }
  }
  const { prototype } = Orders;
  const [decorators, imports] = [[Post()], []];
  const route = side === 'ours' ? 'idempotent' : 'raw';
  Body()(prototype, route, 0);
  if (side !== 'bare') imports.push((await import('../dist/esm/index.js')).RetryModule.forRoot());
  if (route === 'raw') {
    Headers('idempotency-key')(prototype, route, 1);
  } else {
    const { IdempotencyModule, Idempotent, RedisIdempotencyStore } =
      await import('../dist/esm/idempotency/index.js');
    const store = new RedisIdempotencyStore(redis);
    imports.push(IdempotencyModule.forRoot({ store, scope: 'shared' }));
    decorators.push(Idempotent());
  }
  const descriptor = Object.getOwnPropertyDescriptor(prototype, route);
  Object.defineProperty(
    prototype,
    route,
    Reflect.decorate(decorators, prototype, route, descriptor),
  );
  Controller()(Orders);
  class App {}
  Module({ imports, controllers: [Orders] })(App);

  const adapter =
    platform === 'express'
      ? new (await import('@nestjs/platform-express')).ExpressAdapter()
      : new (await import('@nestjs/platform-fastify')).FastifyAdapter();
  const app = await NestFactory.create(App, adapter, { logger: ['error'] });
  if (platform === 'express') app.useBodyParser('json', { limit: '1mb' });
  app.getHttpServer().keepAliveTimeout = 600_000;
  await app.listen(0, '127.0.0.1');
  process.on('message', () => {
    const { user, system } = process.cpuUsage();
    process.send(user + system);
  });
  process.send(app.getHttpServer().address().port);
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await serve(...process.argv.slice(2));
