import { Transport } from '@nestjs/microservices';
import amqp, { type ChannelModel, type ConfirmChannel } from 'amqplib';
import { newName, type Source } from './consumer-app.js';

/** A durable queue with manual ack, and its dead-letter queue. */
export async function newQueue(url: string, options = {}, hasDeadLetters = true): Promise<Source> {
  const queue = newName();
  const deadLetters = { deadLetterExchange: '', deadLetterRoutingKey: `${queue}.dead` };
  const queueOptions = { durable: true, ...(hasDeadLetters && deadLetters) };
  await withChannel(url, async (channel) => {
    await channel.assertQueue(`${queue}.dead`);
    await channel.assertQueue(queue, queueOptions);
  });
  const socketOptions = { reconnectTimeInSeconds: 0.2, connectionOptions: { noDelay: true } };
  return {
    pattern: 'order',
    transport: Transport.RMQ,
    options: {
      urls: [url],
      queue,
      queueOptions,
      socketOptions,
      noAck: false,
      prefetchCount: 10,
      ...options,
    },
  };
}

/** A message that a live consumer has not settled is in neither count. */
export function countsOf({ options: { urls, queue } }: Source) {
  return withChannel(urls[0], async (channel) => ({
    ready: (await channel.checkQueue(queue)).messageCount,
    dead: (await channel.checkQueue(`${queue}.dead`)).messageCount,
  }));
}

export async function withChannel<T>(url: string, use: (channel: ConfirmChannel) => Promise<T>) {
  const connection: ChannelModel = await amqp.connect(url, { noDelay: true });
  try {
    return await use(await connection.createConfirmChannel());
  } finally {
    await connection.close();
  }
}
