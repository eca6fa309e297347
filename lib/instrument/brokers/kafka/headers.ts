import { LRUCache } from 'lru-cache';
import { FLAG_HEADER } from '../../../classify/headers.js';
import { wrapOwn } from '../../patch.js';
import type { BrokerHeaders } from '../broker-headers.js';

type Message = { headers: Record<string, unknown> };

type Client = { serializer: { serialize(...args: unknown[]): Message | Promise<Message> } };

type Context = { getMessage(): Message; getTopic(): string };

export const kafkaHeaders: BrokerHeaders<Client, Context, { groupId: string }> = {
  client: 'ClientKafka',
  server: 'ServerKafka',
  add({ serializer }, additions) {
    const extend = (own: Message): Message => ({
      ...own,
      headers: { ...additions.headers, ...additions.expiry(), ...own.headers },
    });
    const serialize = (...args: unknown[]): Message | Promise<Message> => {
      const own = serializer.serialize(...args);
      // A promise only if the user's is one: a later tick would let an event overtake the request.
      return 'then' in own ? own.then(extend) : extend(own);
    };
    return { serializer: { serialize } };
  },
  read: (context) => context.getMessage().headers,
  queue: {
    mayExpire(context, id) {
      const message = context.getMessage();
      // An event that was sent on with a request's headers has its id, but is in another topic.
      const replyTopic = String(message.headers.kafka_replyTopic);
      return idOf(message) === id && replyTopic === `${context.getTopic()}.reply`;
    },
    groupOf: (server) => server.groupId,
  },
  // A Kafka reply has no `status`, and Nest sends it from outside its request's context.
  flagReplies(server) {
    // Bounded, since a request that Nest leaves to kafkajs to repeat gets no reply.
    const flagged = new LRUCache<string, true>({ max: 1000 });
    wrapOwn(server, 'assignErrorHeader', (assign, _, args) => {
      const [{ err }, message] = args as [{ err?: unknown }, Message];
      if (err && flagged.delete(idOf(message))) message.headers[FLAG_HEADER] = 'true';
      return assign.apply(server, args);
    });
    return (context) => flagged.set(idOf(context.getMessage()), true);
  },
};

function idOf({ headers }: Message): string {
  return String(headers.kafka_correlationId);
}
