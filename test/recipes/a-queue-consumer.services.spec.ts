import { jest } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RetryMetricsService, RetryModule } from 'nestjs-retryable';
import { withChannel } from '../consumers/rabbitmq-queue.js';
import { eventually } from '../deferred/queue-app.js';
import { startRabbitMq } from '../support/rabbitmq-server.js';
import type { TestServer } from '../support/server-process.js';
import { startDatabase, type Database } from './database.js';

let broker: TestServer;
let database: Database;
let app: INestApplication;
let closing: Promise<void> | undefined;
const close = () => (closing ??= app.close());

beforeAll(async () => {
  // The recipe's pool reports each idle connection that the outage ends.
  jest.spyOn(console, 'warn').mockImplementation(() => {});
  const id = { type: Number, primary: true, generated: true } as const;
  const columns = { id, orderId: { type: String }, cents: { type: Number } };
  await Promise.all([
    startRabbitMq().then((started) => (broker = started)),
    startDatabase({ name: 'entry', columns }).then((started) => (database = started)),
  ]);
  Object.assign(process.env, { AMQP_URL: broker.url, DATABASE_URL: database.server.url });
  const { LedgerModule, consume } = await import('./a-queue-consumer.js');
  const imports = [RetryModule.forRoot(), database.module, LedgerModule];
  const module = await Test.createTestingModule({ imports }).compile();
  app = module.createNestApplication({ logger: false });
  // Messages that are waiting already reach the handler before the app has started.
  await sizeOf('ledger');
  await publish(paid('backlog'), paid('backlog'));
  await consume(app);
  await isBooked('backlog');
  await app.init();
}, 120_000);

afterAll(async () => {
  if (app) await close();
  await Promise.all([broker?.stop(), database?.stop()]);
});

const paid = (orderId: string) => ({ orderId, cents: 1999 });

const publish = (...payloads: object[]) =>
  withChannel(broker.url, async (channel) => {
    for (const data of payloads)
      channel.sendToQueue('ledger', Buffer.from(JSON.stringify({ pattern: 'order.paid', data })));
    await channel.waitForConfirms();
  });

const sizeOf = (queue: string) =>
  withChannel(broker.url, async (channel) => (await channel.assertQueue(queue)).messageCount);

const drain = (queue: string) =>
  withChannel(broker.url, async (channel) => {
    const orders: string[] = [];
    for (let message; (message = await channel.get(queue, { noAck: true }));)
      orders.push(JSON.parse(message.content.toString()).data.orderId);
    return orders;
  });

const entriesOf = (orderId: string) => database.db.manager.countBy('entry', { orderId });
const isBooked = (orderId: string) =>
  eventually(async () => expect(await entriesOf(orderId)).toBe(1));
const retries = () => app.get(RetryMetricsService).get('Ledger.paid').retries;

// One story, since the recipe has one queue and one pool. The counts are final only after the close.
it('books each order once through duplicates, a lost connection, a poison message and an outage', async () => {
  await publish(paid('duplicated'), paid('duplicated'));
  await isBooked('duplicated');
  await publish(paid('duplicated'));

  database.proxy.next(/INSERT INTO "entry"/, 'dropReply');
  await publish(paid('interrupted'));
  await isBooked('interrupted');
  expect(retries()).toBe(1);

  await publish({ orderId: 'poison', cents: 'many' }, paid('behind'));
  await isBooked('behind');
  await eventually(async () => expect(await sizeOf('ledger.dead')).toBe(1));

  await database.server.kill();
  await publish(paid('held'));
  await eventually(async () => expect(await sizeOf('ledger')).toBe(0));
  await database.server.restart();
  await isBooked('held');

  // The consumer cannot know that this one has committed. Sent back, it gets the stored failure.
  database.proxy.next(/COMMIT/, 'dropReply');
  await publish(paid('in doubt'));
  await eventually(async () => expect(await sizeOf('ledger.dead')).toBe(2));
  await publish(paid('in doubt'));
  await eventually(async () => expect(await sizeOf('ledger.dead')).toBe(3));

  await close();
  const orders = ['backlog', 'duplicated', 'interrupted', 'poison', 'behind', 'held', 'in doubt'];
  expect(await Promise.all(orders.map(entriesOf))).toEqual([1, 1, 1, 0, 1, 1, 1]);
  // A message that was never acked would be back in the queue by now.
  expect(await drain('ledger')).toEqual([]);
  expect(await drain('ledger.dead')).toEqual(['poison', 'in doubt', 'in doubt']);
});
