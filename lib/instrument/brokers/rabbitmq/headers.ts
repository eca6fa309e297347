import { viewOf } from '../../patch.js';
import type { BrokerHeaders, Headers } from '../broker-headers.js';

type Options = { headers?: object; expiration?: string | number };

interface Channel {
  publish(exchange: string, key: string, content: Buffer, options: Options): unknown;
  sendToQueue(queue: string, content: Buffer, options: Options): unknown;
}

interface Context {
  getMessage(): {
    content: Buffer;
    fields: { redelivered: boolean };
    properties: Options & { correlationId?: string };
  };
  getChannelRef(): { ack(message: object): void };
}

export const rabbitMqHeaders: BrokerHeaders<{ channel?: Channel }, Context, { noAck?: boolean }> = {
  client: 'ClientRMQ',
  server: 'ServerRMQ',
  add({ channel }, additions) {
    if (!channel) return {};
    const extend = (own: Options, expiry?: Headers): Options => ({
      ...own,
      headers: { ...additions.headers, ...expiry, ...own.headers },
      expiration: own.expiration ?? additions.timeToLiveMs(),
    });
    return {
      channel: viewOf(channel, {
        // An exchange may feed several queues, so no one server may have the request sent again.
        publish: (exchange, key, content, own) =>
          channel.publish(exchange, key, content, extend(own)),
        sendToQueue: (queue, content, own) =>
          channel.sendToQueue(queue, content, extend(own, additions.expiry())),
      }),
    };
  },
  read: (context) => context.getMessage().properties.headers,
  queue: {
    mayExpire(context, id) {
      const { content, fields, properties } = context.getMessage();
      // A service that sends on a request's properties, or quotes its id, has only one of the two.
      return !fields.redelivered && properties.correlationId === id && content.includes(id);
    },
    discard(context, { noAck }) {
      // A nack would put it among the poison messages.
      if (noAck === false) context.getChannelRef().ack(context.getMessage());
    },
  },
};
