import { FORGETFUL, type Broker } from '../../consumers/broker.js';
import { wrapOwn } from '../../patch.js';
import { deadQueueOf, type QueueServer } from './dead-queue.js';
import { WatchedChannel, type Channel, type Message } from './watched-channel.js';

interface Context {
  getMessage(): Message;
  getChannelRef(): Channel;
  getPattern(): string;
}

interface Server extends QueueServer {
  noAck?: boolean;
  options: { nackOnInternalError?: boolean };
  queueOptions: { deadLetterExchange?: string; arguments?: Record<string, unknown> };
}

export function rabbitMqDeliveries(server: object): Broker<Context> {
  const { noAck, options, queue, queueOptions } = server as Server;
  const expectsReply = (context: Context): boolean =>
    context.getMessage().properties.replyTo !== undefined;
  if (noAck) return { ...FORGETFUL, expectsReply };
  const channels = new WeakMap<Channel, WatchedChannel>();
  let latest: WatchedChannel | undefined;
  wrapOwn(server, 'setupChannel', (setUp, _, args) => {
    const channel = args[0] as Channel;
    if (!channels.has(channel)) channels.set(channel, (latest = new WatchedChannel(channel)));
    return setUp.apply(server, args);
  });
  // One that a broker's policy sets cannot be seen from here, so that queue gets `<queue>.dead` too.
  const exchange =
    queueOptions.deadLetterExchange ?? queueOptions.arguments?.['x-dead-letter-exchange'];
  const keepsRejected = exchange !== undefined || options.nackOnInternalError === true;
  return {
    keepsMessages: true,
    keepsRejected,
    // A queue that the broker has named does not outlast its consumer.
    deadLetters: keepsRejected || !queue ? undefined : deadQueueOf(server as Server),
    advice: 'give the queue a deadLetterExchange, or the handler a fallback',
    expectsReply,
    wasDeliveredBefore: (context) => context.getMessage().fields.redelivered,
    describe: (context) => `A message of ${context.getPattern()}`,
    watch(delivery, context) {
      const [message, channel] = [context.getMessage(), context.getChannelRef()];
      channels.get(channel)?.add(message, delivery);
      context.getChannelRef = () => (delivery.noteMeansTaken(), channel);
      context.getMessage = () => (delivery.noteRead(), message);
    },
    flush: async () => latest?.flush(),
    settle(delivery, context, settlement) {
      // In a shutdown it would come straight back. Closing the channel requeues it.
      if (settlement === 'requeued' && delivery.closing) return;
      channels.get(context.getChannelRef())?.settle(context.getMessage(), settlement);
    },
  };
}
