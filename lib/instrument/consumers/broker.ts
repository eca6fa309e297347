import type { Delivery, Settlement } from '../../context/delivery.js';

/** How one server's broker is told what has become of a message. `Context` is Nest's, for that message. */
export interface Broker<Context = unknown> {
  /** Whether it sends a message again unless that is settled. */
  readonly keepsMessages: boolean;
  /** Whether a rejected message is known to be kept somewhere. */
  readonly keepsRejected?: boolean;
  /** Whether Nest acks when a handler returns, and has the message sent again when it throws. */
  readonly acksOnReturn?: boolean;
  /** For the log: where a message that keeps failing could go instead. */
  readonly advice?: string;
  /** For a `@MessagePattern`, which takes events too. */
  expectsReply?(context: Context): boolean;
  wasDeliveredBefore?(context: Context): boolean;
  /** Whether the handler's error is the transport's way to ask for the message again. */
  asksForRedelivery?(error: unknown): boolean;
  /** Copies a message that has failed for good to a queue or topic beside its own. Without this, it is rejected. */
  readonly deadLetters?: DeadLetters<Context>;
  /** For the log, which must hold nothing of the payload. */
  describe?(context: Context): string;
  /** Keeps the message alive, and tells its delivery when it is settled or recalled. */
  watch?(delivery: Delivery, context: Context): void;
  /** With `acksOnReturn`, it throws the handler's `error` to have a message requeued. */
  settle?(
    delivery: Delivery,
    context: Context,
    settlement: Settlement,
    error: unknown,
  ): void | Promise<void>;
  /** Before the server closes. Never rejects. */
  flush?(): Promise<void>;
  /** The handler has ended. */
  leave?(delivery: Delivery): void;
}

export interface DeadLetters<Context = unknown> {
  nameFor(context: Context): string;
  /** Resolves once the broker has the copy. */
  add(context: Context): Promise<void>;
}

/** NATS, MQTT, Redis, TCP, and RabbitMQ with automatic ack: a message that has arrived is ours alone. */
export const FORGETFUL: Broker = { keepsMessages: false };
