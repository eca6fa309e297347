import { jest } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RetryModule } from 'nestjs-retryable';
import { withChannel } from '../consumers/rabbitmq-queue.js';
import { eventually } from '../deferred/queue-app.js';
import { startRabbitMq } from '../support/rabbitmq-server.js';
import type { TestServer } from '../support/server-process.js';
import { startDatabase, type Database } from './database.js';

let broker: TestServer;
let database: Database;
let app: INestApplication;
let acks: jest.SpiedFunction<() => void>;
let published = 0;

// One app for all tests, since closing it ends the recipe's pool.
beforeAll(async () => {
  const id = { type: Number, primary: true, generated: true } as const;
  const columns = { id, orderId: { type: String }, cents: { type: Number } };
  await Promise.all([
    startRabbitMq().then((started) => (broker = started)),
    startDatabase({ name: 'entry', columns }).then((started) => (database = started)),
  ]);
  const channel = await withChannel(broker.url, async (confirming) => confirming);
  acks = jest.spyOn(Object.getPrototypeOf(Object.getPrototypeOf(channel)), 'ack');
  // The recipe's pool reports each idle connection that an outage ends.
  jest.spyOn(console, 'warn').mockImplementation(() => {});

  Object.assign(process.env, { AMQP_URL: broker.url, DATABASE_URL: database.server.url });
  const { LedgerModule, consume } = await import('./a-queue-consumer.js');
  const imports = [RetryModule.forRoot(), database.module, LedgerModule];
  const module = await Test.createTestingModule({ imports }).compile();
  app = module.createNestApplication({ logger: false });
  await publish('backlog');
  await publish('backlog');
  await consume(app);
  await allAcked();
  await app.init();
}, 120_000);

afterAll(async () => {
  await app?.close();
  await Promise.all([broker?.stop(), database?.stop()]);
});

const publish = (orderId: string, cents: unknown = 1999) =>
  withChannel(broker.url, async (channel) => {
    await channel.assertQueue('ledger');
    const message = { pattern: 'order.paid', data: { orderId, cents } };
    channel.sendToQueue('ledger', Buffer.from(JSON.stringify(message)));
    published++;
    await channel.waitForConfirms();
  });

/** A message that is moved to `ledger.dead` is acked too, once its copy is there. */
const allAcked = () => eventually(() => expect(acks).toHaveBeenCalledTimes(published));

/** Waits for the consumer, and takes the dead letters off their queue. */
async function outcomeOf(orderId: string) {
  await allAcked();
  const dead = await withChannel(broker.url, async (channel) => {
    await channel.assertQueue('ledger.dead');
    return (await channel.purgeQueue('ledger.dead')).messageCount;
  });
  return { entries: await database.db.manager.countBy('entry', { orderId }), dead };
}

const BOOKED = { entries: 1, dead: 0 };

it('books a backlog once, though it arrives before the app has started', async () => {
  expect(await outcomeOf('backlog')).toEqual(BOOKED);
});

it('acks a duplicate without running it', async () => {
  await publish('a');
  expect(await outcomeOf('a')).toEqual(BOOKED);
  await publish('a');
  expect(await outcomeOf('a')).toEqual(BOOKED);
});

it('retries a transaction that loses its connection', async () => {
  database.proxy.next(/INSERT INTO "entry"/, 'dropReply');
  await publish('b');
  expect(await outcomeOf('b')).toEqual(BOOKED);
  expect(database.proxy.clear()).toBe(0);
});

it('moves a poison message aside, and goes on', async () => {
  await publish('poison', 'many');
  expect(await outcomeOf('poison')).toEqual({ entries: 0, dead: 1 });
  await publish('c');
  expect(await outcomeOf('c')).toEqual(BOOKED);
});

it.each(['dropRequest', 'dropReply'] as const)('books once after %s of COMMIT', async (fault) => {
  database.proxy.next(/COMMIT/, fault);
  for (let nth = 0; nth < 2; nth++) {
    await publish(fault);
    expect(await outcomeOf(fault)).toEqual(BOOKED);
  }
  expect(database.proxy.clear()).toBe(0);
});

it('books a message whose COMMIT meets a server that dies', async () => {
  let killed: Promise<unknown> | undefined;
  const test = (message: string) => /COMMIT/.test(message) && !!(killed = database.server.kill());
  database.proxy.next({ test } as RegExp, 'dropRequest');
  await publish('d');
  await eventually(() => expect(killed).toBeDefined());
  await killed;
  await database.server.restart();
  expect(await outcomeOf('d')).toEqual(BOOKED);
});

it('holds a message while the database is down', async () => {
  await database.server.kill();
  await publish('e');
  await withChannel(broker.url, (channel) =>
    eventually(async () => expect((await channel.checkQueue('ledger')).messageCount).toBe(0)),
  );
  expect(acks).toHaveBeenCalledTimes(published - 1);
  await database.server.restart();
  expect(await outcomeOf('e')).toEqual(BOOKED);
});
