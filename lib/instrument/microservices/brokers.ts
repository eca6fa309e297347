import { now } from '../../time/clock.js';
import { EXPIRY_HEADER } from '../../wire/expiry.js';
import type { Additions, BrokerHeaders, Headers } from '../brokers/broker-headers.js';
import { kafkaHeaders } from '../brokers/kafka/headers.js';
import { mqttHeaders } from '../brokers/mqtt/headers.js';
import { natsHeaders } from '../brokers/nats/headers.js';
import { rabbitMqHeaders } from '../brokers/rabbitmq/headers.js';
import { viewOf, type AnyMethod, type Patches } from '../patch.js';
import type { Microservices } from './load.js';

const BROKERS = [rabbitMqHeaders, kafkaHeaders, natsHeaders, mqttHeaders] as BrokerHeaders[];

/** RabbitMQ closes the channel over an expiry that is too far off. */
const LONGEST_LIFE_MS = 2 ** 31;

/** On the packet, so that it passes through the `publish` of a user's subclass. No serializer sends it. */
export const LIMITS: unique symbol = Symbol.for('nestjs-retryable.packetLimits');

export interface PacketLimits {
  readonly headers: Headers;
  /** Makes the value of the expiry header, if the request is to have one. */
  readonly expiryOf: ((requestId: string) => string) | undefined;
  /** When the sender is sure to stop waiting, on the clock of `now()`, or `Infinity`. */
  readonly abandonedAt: number;
  /** Filled in if the request has left with an expiry. */
  requestId?: string;
}

type Packet = { id: string; data: unknown; [LIMITS]?: PacketLimits };

/** Puts a packet's limits into the broker's own headers, which Nest does only from 12 and in part. */
export function watchBrokerClients(nest: Microservices, patches: Patches): void {
  for (const broker of BROKERS) {
    const { prototype } = nest[broker.client];
    patches.wrap<AnyMethod<object>>(prototype, 'publish', (publish, client, args) => {
      const packet = args[0] as Packet;
      if (broker.protect) packet.data = broker.protect(packet.data, nest);
      const limits = packet[LIMITS];
      if (!limits) return publish.apply(client, args);
      const additions = additionsOf(packet, limits);
      const members = patches.tryStep(() => broker.add(client as never, additions));
      return publish.apply(viewOf(client, members ?? {}), args);
    });
  }
}

export function isBrokerClient(nest: Microservices, client: object): boolean {
  return BROKERS.some((broker) => client instanceof nest[broker.client]);
}

export function brokerOfServer(nest: Microservices, server: object): BrokerHeaders | undefined {
  return BROKERS.find((broker) => server instanceof nest[broker.server]);
}

function additionsOf(packet: Packet, limits: PacketLimits): Additions {
  const { headers, expiryOf, abandonedAt } = limits;
  return {
    headers,
    expiry(): Headers {
      if (!expiryOf) return {};
      limits.requestId = packet.id;
      return { [EXPIRY_HEADER]: expiryOf(packet.id) };
    },
    timeToLiveMs() {
      const leftMs = Math.max(1, Math.ceil(abandonedAt - now()));
      return leftMs < LONGEST_LIFE_MS ? leftMs : undefined;
    },
  };
}
