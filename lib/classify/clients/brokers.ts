import { types } from 'node:util';
import { field } from '../field.js';
import { anyOf, has, type Row } from '../row.js';

const isNamed =
  (name: string) =>
  (error: unknown): boolean =>
    field(error, 'name') === name;
const isNats2 = isNamed('NatsError');
/** A handler's reply or a user's own class may have amqplib's words, as a chat's 'Channel closed' does. */
const isBare = (error: unknown): boolean =>
  types.isNativeError(error) && error.constructor.name === 'Error';
const isRetriable = (error: unknown): boolean => field(error, 'retriable') === true;

/** RabbitMQ, NATS, MQTT and Kafka, through Nest or by their own clients. */
export const BROKER_ERRORS: Row[] = [
  // Nest. It rejects with a string while it reconnects, and hands on NATS's "no responders" as empty.
  {
    message: anyOf(
      /^Error: Connection lost\. Trying to reconnect/,
      /^Empty response\. There are no subscribers listening/,
    ),
    kind: 'transient',
  },

  // amqplib and amqp-connection-manager
  {
    message: /^(?:Handshake terminated by server|Channel closed by server): 403/,
    kind: 'permanent',
  },
  {
    message: anyOf(
      /^(?:Socket closed abruptly during opening handshake|connect ETIMEDOUT)$/,
      /^(?:Unexpected close|Heartbeat timeout|[Cc]hannel closed|message nacked)$/,
      /^(?:Connection closed: 320 |Channel ended, no reply will be forthcoming)/,
    ),
    only: (error) => isBare(error) || isNamed('IllegalOperationError')(error),
    kind: 'transient',
  },

  // NATS: the package `nats`, then `@nats-io/*`
  { code: 'CONNECTION_REFUSED 503', only: isNats2, kind: 'transient', unsent: true },
  {
    code: 'CONNECTION_CLOSED CONNECTION_DRAINING CONNECTION_TIMEOUT DISCONNECT TIMEOUT',
    only: isNats2,
    kind: 'transient',
  },
  {
    code: 'AUTHORIZATION_VIOLATION PERMISSIONS_VIOLATION MAX_PAYLOAD_EXCEEDED BAD_SUBJECT',
    only: isNats2,
    kind: 'permanent',
  },
  { name: 'NoResponders', kind: 'transient', unsent: true },
  {
    message: ['connection refused'],
    only: isNamed('ConnectionError'),
    kind: 'transient',
    unsent: true,
  },
  { name: 'ClosedConnectionError DrainingConnectionError', kind: 'transient' },
  { message: /^'?(?:Authorization Violation|Permissions Violation for )/, kind: 'permanent' },

  // MQTT.js
  {
    message: anyOf(
      /^(?:connack timeout|Keepalive timeout|No connection to broker|client disconnecting)$/,
      /^Connection refused: Server (?:unavailable|busy)$/,
    ),
    kind: 'transient',
  },
  { message: /^Connection refused: (?:Not authorized|Bad [Uu]ser ?[Nn]ame)/, kind: 'permanent' },

  // kafkajs. It repeats a send by itself, so even its ECONNREFUSED may follow one that arrived.
  { name: 'KafkaJSNumberOfRetriesExceeded', kind: 'transient', yieldsTo: 'cause' },
  { name: 'KafkaJSLockTimeout KafkaJSGroupCoordinatorNotFound', kind: 'transient' },
  { name: /^KafkaJS/, only: isRetriable, kind: 'transient' },
  { name: 'KafkaJSSASLAuthenticationError', only: has('retriable'), kind: 'permanent' },
  {
    type: 'MESSAGE_TOO_LARGE TOPIC_AUTHORIZATION_FAILED',
    only: has('retriable'),
    kind: 'permanent',
  },
];
