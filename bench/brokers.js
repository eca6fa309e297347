// The throughput of a decorated handler beside a plain one's, on RabbitMQ and NATS over loopback.
//
//   npm run bench:brokers -- [rounds]
//
// Each subject is a consumer process with a queue or subject of its own, and a handler that does no
// work. This process sends with Nest's client and without the library. The subjects take turns.
// They share the cores with the client and the broker, so a share can move by ten points or more between
// runs. RabbitMQ has manual ack and a prefetch of 100, and `@Idempotent` has the memory store.
import 'reflect-metadata';
import { AsyncLocalStorage } from 'node:async_hooks';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { Controller, Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  Transport,
} from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { check, median, percent, printTable, whole } from './report.js';
import { loadLaunchers } from './servers.js';

const MESSAGES_PER_ROUND = 2000;
const CONCURRENCY = 50;
const WARM_UP_ROUNDS = 5;
const TARGET_PERCENT = 90;

const SUBJECTS = {
  plain: 'Plain',
  storage: 'In an `AsyncLocalStorage`',
  retryable: '`@Retryable()`',
  both: 'With `@Idempotent`',
};
const BROKERS = { rabbitmq: 'RabbitMQ', nats: 'NATS' };
const LOADS = { send: 'requests', emit: 'events' };

if (process.send) await consume(...process.argv.slice(2));
else await compareAll(Number(process.argv[2] ?? 31));

function optionsOf(broker, url, subject, ofServer) {
  if (broker === 'nats') return { transport: Transport.NATS, options: { servers: [url] } };
  const options = {
    urls: [url],
    queue: subject,
    queueOptions: { durable: false },
    socketOptions: { connectionOptions: { noDelay: true } },
    ...(ofServer && { noAck: false, prefetchCount: 100 }),
  };
  return { transport: Transport.RMQ, options };
}

async function compareAll(rounds) {
  Logger.overrideLogger(['error']);
  const launchers = await loadLaunchers();
  const rows = [];
  for (const broker of Object.keys(BROKERS)) {
    const server = await launchers[broker]();
    const subjects = [];
    try {
      for (const name of Object.keys(SUBJECTS))
        subjects.push(await start(broker, server.url, name));
      for (const load of Object.keys(LOADS))
        rows.push(await compare(broker, load, subjects, rounds));
    } finally {
      for (const { client, child } of subjects) {
        await client.close();
        child.kill();
      }
      await server.stop();
    }
  }
  const title =
    "Messages a second, their share of a plain handler's, and the consumer's CPU time for each";
  printTable(title, ['', ...Object.values(SUBJECTS)], rows);
}

async function start(broker, url, name) {
  const child = fork(fileURLToPath(import.meta.url), [broker, url, name]);
  await once(child, 'message');
  const client = ClientProxyFactory.create(optionsOf(broker, url, name, false));
  await client.connect();
  return { name, child, client, sent: 0 };
}

async function compare(broker, load, subjects, rounds) {
  const results = subjects.map(() => []);
  for (let round = -WARM_UP_ROUNDS; round < rounds; round++) {
    for (const turn of subjects.keys()) {
      // Each goes first in turn, since the broker may still be tidying up after the one before.
      const at = (turn + round + WARM_UP_ROUNDS) % subjects.length;
      const result = await runRound(subjects[at], load);
      if (round >= 0) results[at].push(result);
    }
  }
  const name = `${BROKERS[broker]}, ${LOADS[load]}`;
  const cells = results.map((own, at) => {
    const share = 100 * median(own.map(({ rate }, round) => rate / results[0][round].rate));
    if (subjects[at].name === 'retryable')
      check(share >= TARGET_PERCENT, `${name}: ${TARGET_PERCENT}% of a plain handler's throughput`);
    const [rate, cpu] = ['rate', 'cpu'].map((key) => whole(median(own.map((each) => each[key]))));
    return `${rate}${at > 0 ? ` (${percent(share)})` : ''}, ${cpu} µs`;
  });
  return [name, ...cells];
}

async function runRound(subject, load) {
  const { name, child, client } = subject;
  const handled = once(child, 'message');
  const startedAt = performance.now();
  const lanes = Array.from({ length: CONCURRENCY }, async () => {
    for (let n = 0; n < MESSAGES_PER_ROUND / CONCURRENCY; n++) {
      const reply = client[load](`${name}.${load}`, { id: String(subject.sent++) });
      await lastValueFrom(reply, { defaultValue: undefined });
    }
  });
  const [[cpu]] = await Promise.all([handled, ...lanes]);
  return { rate: MESSAGES_PER_ROUND / ((performance.now() - startedAt) / 1000), cpu };
}

/** The least that any library with a context costs. */
function inStorage(_, __, descriptor) {
  const [storage, method] = [new AsyncLocalStorage(), descriptor.value];
  descriptor.value = (...args) => storage.run({}, method, ...args);
}

async function consume(broker, url, name) {
  const [imports, decorators] = [[], []];
  if (name === 'storage') decorators.push(inStorage);
  if (name === 'retryable' || name === 'both') {
    const { Retryable, RetryModule } = await import('../dist/esm/index.js');
    imports.push(RetryModule.forRoot());
    decorators.push(Retryable());
  }
  if (name === 'both') {
    const { IdempotencyModule, Idempotent, MemoryIdempotencyStore } =
      await import('../dist/esm/idempotency/index.js');
    imports.push(
      IdempotencyModule.forRoot({ store: new MemoryIdempotencyStore(), scope: 'shared' }),
    );
    decorators.push(Idempotent({ key: ({ id }) => id, ttl: '5s' }));
  }

  let [handled, cpuBefore] = [0, undefined];
  function work(note, context) {
    if (broker === 'rabbitmq') context.getChannelRef().ack(context.getMessage());
    cpuBefore ??= process.cpuUsage();
    if (++handled % MESSAGES_PER_ROUND === 0) setImmediate(endRound);
    return note;
  }
  function endRound() {
    const { user, system } = process.cpuUsage(cpuBefore);
    cpuBefore = undefined;
    process.send((user + system) / MESSAGES_PER_ROUND);
  }
  class Handlers {
    async send(note, context) {
      return work(note, context);
    }
    async emit(note, context) {
      work(note, context);
    }
  }
  for (const [load, route] of Object.entries({ send: MessagePattern, emit: EventPattern })) {
    const { prototype } = Handlers;
    Payload()(prototype, load, 0);
    Ctx()(prototype, load, 1);
    const own = Object.getOwnPropertyDescriptor(prototype, load);
    const all = [route(`${name}.${load}`), ...decorators.toReversed()];
    Object.defineProperty(prototype, load, Reflect.decorate(all, prototype, load, own));
  }
  Controller()(Handlers);
  class App {}
  Module({ imports, controllers: [Handlers] })(App);
  const config = { ...optionsOf(broker, url, name, true), logger: ['error'] };
  await (await NestFactory.createMicroservice(App, config)).listen();
  process.on('disconnect', () => process.exit());
  process.send('ready');
}
