import { createServer } from 'node:net';
import * as nats from '@nats-io/transport-node';
import { RpcException } from '@nestjs/microservices';
import amqp from 'amqplib';
import { Kafka, logLevel } from 'kafkajs';
import mqtt from 'mqtt';
import { freePort } from '../support/free-port.js';
import { startKafka } from '../support/kafka-server.js';
import { startNats } from '../support/nats-server.js';
import { closeAll, closeLater, failureOf, listen } from './loopback.js';
import { verdictOf } from './verdict.js';

process.env.KAFKAJS_NO_PARTITIONER_WARNING = '1';
afterAll(closeAll);

const UNSENT = { kind: 'transient', noEffect: true };
const MAYBE_SENT = { kind: 'transient', noEffect: false };

/** A server that answers whatever it is first sent with these bytes, and hangs up. */
const answering = (...bytes: number[]) =>
  listen(createServer((socket) => socket.once('data', () => socket.end(Buffer.from(bytes)))));

const verdictOn = async (work: Promise<unknown>) => verdictOf(await failureOf(work));

it('knows a RabbitMQ that is down or starting, also inside what Nest rejects with', async () => {
  const url = `amqp://127.0.0.1:${await freePort()}`;
  const err = await failureOf(amqp.connect(url));
  expect([err, { err, url }].map(verdictOf)).toMatchObject([UNSENT, UNSENT]);
  const starting = amqp.connect(`amqp://127.0.0.1:${await answering()}`);
  expect((await verdictOn(starting)).kind).toBe('transient');
});

it("does not take a user's error for a lost broker because of its words", () => {
  const message = 'Channel closed';
  const own = [new RpcException(message), { status: 'error', message }];
  expect(own.map((error) => verdictOf(error).kind)).not.toContain('transient');
  expect(verdictOf(new Error(message)).kind).toBe('transient');
  expect(verdictOf(new Error('connection refused'))).not.toMatchObject({ noEffect: true });
});

it('knows a NATS that is down, has no responders or is closed', async () => {
  expect(await verdictOn(nats.connect({ servers: `127.0.0.1:${await freePort()}` }))).toMatchObject(
    UNSENT,
  );
  const server = await startNats();
  closeLater(() => server.stop());
  const connection = await nats.connect({ servers: server.url });
  expect(await verdictOn(connection.request('nobody'))).toMatchObject(UNSENT);
  await connection.close();
  expect((await verdictOn(connection.request('nobody'))).kind).toBe('transient');
});

it.each([
  ['is unavailable', 3, 'transient'],
  ['refuses the password', 4, 'permanent'],
  ['refuses the user', 5, 'permanent'],
])('knows an MQTT broker that %s', async (_, returnCode, kind) => {
  const url = `mqtt://127.0.0.1:${await answering(0x20, 2, 0, returnCode)}`;
  expect((await verdictOn(mqtt.connectAsync(url, { reconnectPeriod: 0 }))).kind).toBe(kind);
});

it("takes no failure of kafkajs's as unsent, since it repeats a send by itself", async () => {
  const server = await startKafka();
  closeLater(() => server.stop());
  const retry = { retries: 1, initialRetryTime: 10 };
  const producer = new Kafka({
    brokers: [server.url],
    retry,
    logLevel: logLevel.NOTHING,
  }).producer();
  await producer.connect();
  const send = () => producer.send({ topic: 'notes', messages: [{ value: 'hello' }] });
  await send();
  await server.kill();
  expect(await verdictOn(send())).toMatchObject(MAYBE_SENT);
  await producer.disconnect();
});
