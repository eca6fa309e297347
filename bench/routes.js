// What the request context costs an empty route.
//
//   npm run bench:routes -- [seconds for each pair of servers, default 6]
//
// Two servers, each a process of its own, take short turns under load from this one. A figure is the
// median ratio of neighbouring turns, and the median again over several pairs, since one process can
// be compiled a little better than another. On a busy machine, go by the CPU time.
import 'reflect-metadata';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { median } from './report.js';

const PAIRS = 3;
const CONNECTIONS = 32;
const TURN = 1000;
const WARM_UP = 10_000;
const REQUEST = 'GET / HTTP/1.1\r\nhost: bench\r\n\r\n';
const COMPARISONS = [
  { subject: 'interceptor', against: 'no-op interceptor', target: '90%' },
  { subject: 'middleware', against: 'no module', target: '85%' },
  { subject: 'middleware', against: 'bare AsyncLocalStorage', target: '' },
];

if (process.send) await serve(...process.argv.slice(2));
else await report(Number(process.argv[2] ?? 6));

async function report(seconds) {
  if (!(seconds > 0)) throw new Error('Give the seconds for each pair of servers, such as 6.');
  const rows = [];
  for (const platform of ['express', 'fastify']) {
    for (const { subject, against, target } of COMPARISONS) {
      console.error(`${platform}: ${subject} against ${against} ...`);
      const pairs = [];
      while (pairs.length < PAIRS) pairs.push(await compare(platform, subject, against, seconds));
      const middle = (name) => median(pairs.map((pair) => pair[name]));
      rows.push({
        platform,
        mount: subject,
        against,
        'requests/s': `${Math.round(middle('byRate') * 100)}%`,
        'by CPU': `${Math.round(middle('byCpu') * 100)}%`,
        target,
        'CPU, µs': `${middle('oursUs').toFixed(1)} against ${middle('theirsUs').toFixed(1)}`,
      });
    }
  }
  console.log(`Node ${process.version}. Throughput as a share of the other server's.`);
  console.table(rows);
}

async function compare(platform, subject, against, seconds) {
  const servers = await Promise.all([start(platform, subject), start(platform, against)]);
  await Promise.all(servers.map((server) => server.take(WARM_UP)));
  const rounds = [];
  for (const endsAt = performance.now() + seconds * 1000; performance.now() < endsAt;) {
    const turns = [];
    for (const side of rounds.length % 2 ? [1, 0] : [0, 1]) {
      turns[side] = await servers[side].take(TURN);
    }
    rounds.push(turns);
  }
  for (const server of servers) server.stop();
  const middle = (read) => median(rounds.map(([ours, theirs]) => read(ours, theirs)));
  return {
    byRate: middle((ours, theirs) => theirs.ms / ours.ms),
    byCpu: middle((ours, theirs) => theirs.cpuUs / ours.cpuUs),
    oursUs: middle((ours) => ours.cpuUs / TURN),
    theirsUs: middle((_, theirs) => theirs.cpuUs / TURN),
  };
}

async function start(platform, subject) {
  const child = fork(new URL(import.meta.url), [platform, subject]);
  const [port] = await once(child, 'message');
  const sockets = Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1'));
  async function cpuUs() {
    child.send('cpu');
    return (await once(child, 'message'))[0];
  }
  return {
    async take(requests) {
      const before = await cpuUs();
      const startedAt = performance.now();
      await load(sockets, requests);
      return { ms: performance.now() - startedAt, cpuUs: (await cpuUs()) - before };
    },
    stop() {
      for (const socket of sockets) socket.destroy();
      child.disconnect();
    },
  };
}

/** Keeps one request in flight on each socket. An answer has no body, and comes in one piece. */
function load(sockets, requests) {
  const drive = (socket) =>
    new Promise((resolve, reject) => {
      const next = () => {
        if (requests-- > 0) return socket.write(REQUEST);
        socket.off('data', answered);
        resolve();
      };
      const answered = (bytes) =>
        bytes.toString('latin1', 9, 12) === '200' ? next() : reject(new Error(String(bytes)));
      socket.on('data', answered);
      next();
    });
  return Promise.all(sockets.map(drive));
}

async function serve(platform, subject) {
  process.on('disconnect', () => process.exit());
  const { AsyncLocalStorage } = await import('node:async_hooks');
  const { Controller, Get, Module } = await import('@nestjs/common');
  const { NestFactory } = await import('@nestjs/core');

  class Empty {
    get() {}
  }
  Get()(Empty.prototype, 'get', Object.getOwnPropertyDescriptor(Empty.prototype, 'get'));
  Controller()(Empty);
  const imports = [];
  if (subject === 'interceptor' || subject === 'middleware') {
    const { RetryModule } = await import('../dist/esm/index.js');
    imports.push(RetryModule.forRoot({ propagation: { mount: subject } }));
  }
  class App {}
  Module({ imports, controllers: [Empty] })(App);

  const adapter =
    platform === 'express'
      ? new (await import('@nestjs/platform-express')).ExpressAdapter()
      : new (await import('@nestjs/platform-fastify')).FastifyAdapter();
  const app = await NestFactory.create(App, adapter, { logger: false });
  const server = app.getHttpServer();
  server.keepAliveTimeout = 600_000;
  if (subject === 'no-op interceptor') {
    app.useGlobalInterceptors({ intercept: (_, next) => next.handle() });
  } else if (subject === 'bare AsyncLocalStorage') {
    const storage = new AsyncLocalStorage();
    const [handle] = server.listeners('request');
    server.off('request', handle).on('request', (...args) => storage.run({}, handle, ...args));
  }
  await app.listen(0, '127.0.0.1');
  process.on('message', () => {
    const { user, system } = process.cpuUsage();
    process.send(user + system);
  });
  process.send(server.address().port);
}
