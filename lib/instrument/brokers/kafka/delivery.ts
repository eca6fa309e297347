import type { Delivery } from '../../../context/delivery.js';
import { runDetached } from '../../../context/detached.js';
import { field } from '../../../classify/field.js';
import { CallCancelledError } from '../../../errors/errors.js';
import type { Broker } from '../../consumers/broker.js';
import { ignoreErrors } from '../../patch.js';
import { deadTopicOf, type TopicServer } from './dead-topic.js';

/** kafkajs sends a heartbeat only if its own `heartbeatInterval` has passed. */
const OFFER_HEARTBEAT_MS = 250;

interface Consumer {
  commitOffsets(offsets: { topic: string; partition: number; offset: string }[]): Promise<void>;
  pause(topics: { topic: string; partitions: number[] }[]): void;
}

interface Context {
  getMessage(): { offset: string; headers?: object };
  getTopic(): string;
  getPartition(): number;
  getConsumer(): Consumer;
  getHeartbeat(): () => Promise<void>;
}

interface Server extends TopicServer {
  options: { run?: { autoCommit?: boolean } };
}

export function kafkaDeliveries(
  server: object,
  retriable: new (...args: never[]) => object,
): Broker<Context> {
  const commitsByHand = (server as Server).options.run?.autoCommit === false;
  const heartbeats = new Heartbeats();
  /** A commit covers all earlier messages, which the handlers of these topics may not have finished. */
  const committedByHandler = new Set<string>();
  return {
    keepsMessages: true,
    acksOnReturn: true,
    deadLetters: deadTopicOf(server as Server),
    advice: 'give the handler a fallback that sends it to another topic',
    expectsReply: (context) => field(context.getMessage().headers, 'kafka_replyTopic') != null,
    asksForRedelivery: (error) => error instanceof retriable,
    describe: (context) =>
      `The message at offset ${context.getMessage().offset} of ${context.getTopic()}, partition ${context.getPartition()},`,
    watch(delivery, context) {
      heartbeats.add(delivery, context);
      if (!commitsByHand) return;
      const consumer = context.getConsumer();
      context.getConsumer = () => {
        if (!delivery.over) committedByHandler.add(context.getTopic());
        return consumer;
      };
    },
    settle(delivery, context, settlement, error) {
      const [topic, partition] = [context.getTopic(), context.getPartition()];
      if (settlement === 'requeued') {
        // Or kafkajs would fetch it again and again until the server closes.
        if (delivery.closing)
          ignoreErrors(() => context.getConsumer().pause([{ topic, partitions: [partition] }]));
        throw heartbeats.faults.get(delivery) ?? error ?? new CallCancelledError();
      }
      if (!commitsByHand || committedByHandler.has(topic)) return undefined;
      const offset = String(BigInt(context.getMessage().offset) + 1n);
      return context.getConsumer().commitOffsets([{ topic, partition, offset }]);
    },
    leave: (delivery) => heartbeats.delete(delivery),
  };
}

/** kafkajs sends none while a handler runs, and the group then gives the partition to another member. */
class Heartbeats {
  /** Such as a rebalance. Given it back, kafkajs joins the group again. */
  readonly faults = new WeakMap<Delivery, unknown>();
  private readonly running = new Map<Delivery, Context>();
  private timer: NodeJS.Timeout | undefined = undefined;

  add(delivery: Delivery, context: Context): void {
    this.running.set(delivery, context);
    this.timer ??= runDetached(() => setInterval(() => this.beat(), OFFER_HEARTBEAT_MS).unref());
  }

  delete(delivery: Delivery): void {
    this.running.delete(delivery);
  }

  private beat(): void {
    for (const [delivery, context] of this.running) {
      context
        .getHeartbeat()()
        .catch((fault: unknown) => {
          this.faults.set(delivery, fault);
          delivery.recall();
        });
    }
    if (this.running.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}
