import type { DeadLetters } from '../../consumers/broker.js';

interface Context {
  getMessage(): { content: Buffer; properties: { headers?: object } };
}

interface ConfirmChannel {
  on(event: 'error', listener: () => void): unknown;
  checkQueue(queue: string): Promise<unknown>;
  assertQueue(queue: string): Promise<unknown>;
  sendToQueue(queue: string, content: Buffer, options: object): unknown;
  waitForConfirms(): Promise<void>;
  close(): Promise<void>;
}

export interface QueueServer {
  queue: string;
  server?: { connection?: { createConfirmChannel(): Promise<ConfirmChannel> } };
}

/** `<queue>.dead`, for a queue with no dead-letter exchange. It is declared unless it exists. */
export function deadQueueOf(server: QueueServer): DeadLetters<Context> {
  const name = `${server.queue}.dead`;
  let previous: Promise<unknown> = Promise.resolve();

  /** On a channel of its own: a refusal closes that, and must not take the consumer with it. */
  async function send(context: Context, prepare: 'checkQueue' | 'assertQueue'): Promise<void> {
    const channel = await server.server?.connection?.createConfirmChannel();
    if (!channel) throw new Error('the connection is down');
    channel.on('error', () => {});
    try {
      await channel[prepare](name);
      const { content, properties } = context.getMessage();
      // The copy must not expire, be routed to further queues, or be refused for another's user id.
      const headers = { ...properties.headers, CC: undefined };
      const own = { headers, expiration: undefined, userId: undefined, persistent: true };
      channel.sendToQueue(name, content, { ...properties, ...own });
      await channel.waitForConfirms();
    } finally {
      await channel.close().catch(() => {});
    }
  }

  return {
    nameFor: () => name,
    add(context) {
      // One at a time, or a backlog would use up the connection's channels.
      const added = previous
        .then(() => send(context, 'checkQueue'))
        .catch(() => send(context, 'assertQueue'));
      previous = added.catch(() => {});
      return added;
    },
  };
}
