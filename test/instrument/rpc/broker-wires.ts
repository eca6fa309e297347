import {
  ClientKafka,
  ClientRMQ,
  ServerRMQ,
  Transport,
  type ClientProxy,
} from '@nestjs/microservices';
import { startFaultyProxy } from '../../support/faulty-proxy.js';
import { startKafka } from '../../support/kafka-server.js';
import { startMosquitto } from '../../support/mosquitto-server.js';
import { startNats } from '../../support/nats-server.js';
import { startRabbitMq } from '../../support/rabbitmq-server.js';
import type { TestServer } from '../../support/server-process.js';
import { clientOf, messageWire, until, type Wire } from './services.js';

type Broker = Omit<TestServer, 'restart'>;

/** The services of a test have the same patterns, so each gets a broker or a queue of its own. */
export interface BrokerWire extends Required<Wire> {
  /** The options of a client whose broker is at this TCP port instead. */
  via(port: number, tcpPort: number): any;
  /** A client that has connected, and a way to take its broker from it for good. */
  losable(port: number): Promise<{ client: ClientProxy; lose: () => Promise<unknown> }>;
}

const started: Broker[] = [];
afterAll(() => Promise.all(started.map((broker) => broker.stop())));

async function portOf(starting: Promise<Broker>) {
  const broker = await starting;
  started.push(broker);
  return broker.port;
}

const kill = (port: number) => started.findLast((broker) => broker.port === port)!.kill();

async function connected(client: ClientProxy, lose: () => Promise<unknown>) {
  await client.connect();
  return { client, lose };
}

function ownBroker(name: string, start: () => Promise<Broker>, options: Wire['options']) {
  return {
    ...messageWire(name, options),
    newPort: () => portOf(start()),
    via: (_: number, tcpPort: number) => options(tcpPort),
    losable: async (port: number) => connected(clientOf(options(port)), () => kill(port)),
  } as BrokerWire;
}

export const nats = ownBroker('NATS', startNats, (port) => ({
  transport: Transport.NATS,
  options: { servers: [`127.0.0.1:${port}`], reconnectTimeWait: 50, reconnectJitter: 1 },
}));

export const mqtt = (protocolVersion: 4 | 5, more = {}) =>
  ownBroker(`MQTT ${protocolVersion === 5 ? 5 : 3}`, startMosquitto, (port) => ({
    transport: Transport.MQTT,
    options: { url: `mqtt://127.0.0.1:${port}`, protocolVersion, reconnectPeriod: 50, ...more },
  }));

let rabbitPort: number | undefined;
let queues = 0;

export const rabbitUrl = () => `amqp://127.0.0.1:${rabbitPort}`;

/** One broker, which is slow to start. A "port" is the number of a queue. */
export function rabbitMq(more: (queue: string) => object = () => ({})) {
  const via = (port: number, tcpPort: number) => ({
    transport: Transport.RMQ,
    options: {
      urls: [`amqp://127.0.0.1:${tcpPort}`],
      queue: `queue-${port}`,
      queueOptions: { durable: false },
      socketOptions: {
        reconnectTimeInSeconds: 0.05,
        noDelay: true,
        connectionOptions: { noDelay: true },
      },
      ...more(`queue-${port}`),
    },
  });
  return {
    ...messageWire('RabbitMQ', (port) => via(port, rabbitPort!)),
    newPort: async () => ++queues,
    via,
    async losable(port: number) {
      const proxy = await startFaultyProxy({ url: '', port: rabbitPort! });
      const client = clientOf<any>(via(port, proxy.port));
      return connected(client, () => untilIdle(client.client).then(() => proxy.close()));
    },
  } as BrokerWire;
}

/** Before Nest 12, ending a channel that has work under way leaves an error unhandled. */
function untilIdle(manager: any) {
  const isIdle = ({ _channel, _settingUp, _messages, _unconfirmedMessages }: any) =>
    _channel && !_settingUp && _messages.length + _unconfirmedMessages.length === 0;
  return until(() => !manager?.isConnected() || manager._channels.every(isIdle));
}

function closeOnceIdle(prototype: any) {
  const { close } = prototype;
  prototype.close = async function () {
    await untilIdle(this.server ?? this.client);
    // A server says that it listens before its `consume` is answered. This is answered after it.
    if (this.server?.isConnected()) await this.channel.checkQueue(this.queue);
    // A reply may have been sent since, and nobody awaits its confirmation.
    for (const { _messages, _unconfirmedMessages } of (this.server ?? this.client)?._channels ?? [])
      for (const message of [..._messages, ..._unconfirmedMessages]) message.reject = () => {};
    return close.call(this);
  };
}

export async function startSharedRabbitMq() {
  [ServerRMQ.prototype, ClientRMQ.prototype].forEach(closeOnceIdle);
  rabbitPort = await portOf(startRabbitMq());
}

const kafkaOptions = (port: number) => ({
  transport: Transport.KAFKA,
  options: {
    client: { brokers: [`127.0.0.1:${port}`], retry: { retries: 1, initialRetryTime: 20 } },
    consumer: {
      groupId: 'test',
      maxWaitTimeInMs: 20,
      retry: { retries: 1, restartOnFailure: async () => false },
    },
    subscribe: { fromBeginning: true },
  },
});

process.env.KAFKAJS_NO_PARTITIONER_WARNING = '1';

/** The mock takes three seconds to form a group, so a service's one client joins while its server does. */
const kafkaClients = new Map<number, ClientProxy>();

export const kafka = {
  ...messageWire('Kafka', kafkaOptions, (port) => kafkaClients.get(port)!),
  async newPort() {
    const port = await portOf(startKafka());
    const client = clientOf<ClientKafka>(kafkaOptions(port));
    client.subscribeToResponseOf('run');
    client.connect().catch(() => {});
    kafkaClients.set(port, client);
    return port;
  },
  via: (_: number, tcpPort: number) => kafkaOptions(tcpPort),
  losable: (port: number) => connected(kafkaClients.get(port)!, () => kill(port)),
} as BrokerWire;
