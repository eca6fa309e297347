import { viewOf } from '../../patch.js';
import type { BrokerHeaders } from '../broker-headers.js';

type Options = { headers?: object; expiration?: string | number };

interface Channel {
  publish(exchange: string, key: string, content: Buffer, options: Options): unknown;
  sendToQueue(queue: string, content: Buffer, options: Options): unknown;
}

interface Context {
  getMessage(): { content: Buffer; properties: Options };
  getChannelRef(): { ack(message: object): void };
}

export const rabbitMqHeaders: BrokerHeaders<{ channel?: Channel }, Context, { noAck?: boolean }> = {
  client: 'ClientRMQ',
  server: 'ServerRMQ',
  add({ channel }, additions) {
    if (!channel) return {};
    const extend = (own: Options): Options => ({
      ...own,
      headers: { ...additions.headers(), ...own.headers },
      expiration: own.expiration ?? additions.timeToLiveMs(),
    });
    return {
      channel: viewOf(channel, {
        publish: (exchange, key, content, own) =>
          channel.publish(exchange, key, content, extend(own)),
        sendToQueue: (queue, content, own) => channel.sendToQueue(queue, content, extend(own)),
      }),
    };
  },
  read: (context) => context.getMessage().properties.headers,
  queue: {
    // Not by `correlationId`, which a service that forwards the headers may forward too.
    isRequest: (context, id) => context.getMessage().content.includes(id),
    discard(context, { noAck }) {
      // A nack would put it among the poison messages.
      if (noAck === false) context.getChannelRef().ack(context.getMessage());
    },
  },
};
