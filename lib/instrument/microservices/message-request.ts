import { types } from 'node:util';
import type { Observable, Subscriber, Subscription } from 'rxjs';
import { neverConnected } from '../../classify/unsent.js';
import { activeScope, storage, type Scope } from '../../context/scope.js';
import { DeadlineExceededError, type Abort } from '../../errors/errors.js';
import { now } from '../../time/clock.js';
import { expiryForAllBut } from '../../wire/expiry.js';
import { headersFor } from '../../wire/sender.js';
import { ignoreErrors, viewOf, type AnyMethod } from '../patch.js';
import { OutgoingRpc } from '../rpc/outgoing-rpc.js';
import { isBrokerClient, LIMITS, type PacketLimits } from './brokers.js';
import { signalsOf } from './error-reply.js';
import { expiryAt, noteExpiry } from './expired-request.js';
import type { Microservices } from './load.js';
import { isFlagged, listenForFlags, type Reply } from './reply-flag.js';

export type Packet = { metadata?: Record<string, string>; [LIMITS]?: PacketLimits };

export type Client = Parameters<typeof listenForFlags>[0] & {
  connect(): unknown;
  dispatchEvent(packet: Packet): unknown;
  publish(packet: Packet, callback: Callback): (() => void) | undefined;
};

export type Dispatch = AnyMethod<Client, Observable<unknown>>;

type Callback = (reply: Reply) => void;

/** One subscription to a `send()`. */
export class MessageRequest extends OutgoingRpc {
  private subscription: Subscription | undefined = undefined;
  private published = false;
  /** The groups of consumers that have found the request expired. */
  private refusedBy: Set<string> | undefined = undefined;

  constructor(
    sender: Scope,
    private readonly client: Client,
    private readonly subscriber: Subscriber<unknown>,
    private readonly nest: Microservices,
  ) {
    super(sender);
  }

  start(send: Dispatch, args: unknown[]): Subscription | void {
    const { client, subscriber } = this;
    const refusal = this.join();
    subscriber.add(() => this.leave());
    if (refusal) return subscriber.error(refusal.reason);
    const view = viewOf(client, {
      connect: () => connectOutsideScope(client),
      publish: (packet, callback) => {
        subscriber.add(listenForFlags(client));
        this.publish(packet, callback);
        return undefined;
      },
    });
    return (this.subscription = send.apply(view, args).subscribe({
      next: (value) => subscriber.next(value),
      complete: () => subscriber.complete(),
      error: (error) => {
        if (!this.published) this.failedWithoutReply(true);
        subscriber.error(error);
      },
    }));
  }

  abort({ reason }: Abort): void {
    this.cutOff();
    this.subscription?.unsubscribe();
    // Not at once: the user's operators must not run while the scope is still aborting others.
    void Promise.resolve().then(() =>
      storage.run(this.sender, () => this.subscriber.error(reason)),
    );
  }

  /** With `owedTo`, it is the copy for a group that has refused the first. */
  private publish(bare: Packet, callback: Callback, owedTo?: string): void {
    const { client, sender } = this;
    const packet = this.withLimits(bare, owedTo);
    const receive: Callback = (reply) => {
      const group = noteExpiry(client, reply.err, packet[LIMITS]?.requestId);
      if (group === undefined) {
        this.settle(reply);
        callback(reply);
      } else if (owedTo === undefined) this.expired(bare, callback, group);
    };
    this.sent();
    const stopListening = storage.run(undefined, () =>
      // A reply arrives in the context of its connection.
      client.publish(packet, (reply) => storage.run(sender, receive, reply)),
    );
    this.published = true;
    this.subscriber.add(stopListening);
  }

  private withLimits(bare: Packet, owedTo: string | undefined): Packet {
    const { client, sender, nest } = this;
    // A broker hides the peer.
    const peers = (): string[] => (client instanceof nest.ClientTCP ? [addressOf(client)] : []);
    // Metadata came to Nest's transports together with `createPacket`.
    const [hasMetadata, toBroker] = ['createPacket' in client, isBrokerClient(nest, client)];
    const headers = (hasMetadata || toBroker) && headersFor(sender, () => ignoreErrors(peers));
    if (!headers && !owedTo) return bare;
    const packet = { ...bare };
    if (hasMetadata) packet.metadata = { ...bare.metadata, ...headers };
    if (!toBroker) return packet;
    const scope = activeScope(sender);
    let expiryOf: PacketLimits['expiryOf'];
    if (owedTo === undefined) expiryOf = expiryAt(client, scope!.deadline);
    else if (owedTo) expiryOf = (requestId) => expiryForAllBut(owedTo, requestId);
    // Not a remote caller's deadline. That cuts no write short, so we would wait for a reply for ever.
    const abandonedAt = scope?.bounds.limit?.dueAt ?? Infinity;
    packet[LIMITS] = { headers: headers || {}, expiryOf, abandonedAt };
    return packet;
  }

  /** If there is still time, the server's clock is ahead or a write has lifted the deadline. */
  private expired(bare: Packet, callback: Callback, group: string): void {
    // Nest 10 hands on each of RabbitMQ's error replies twice, and Kafka may deliver a request twice.
    if (this.refusedBy?.has(group)) return;
    (this.refusedBy ??= new Set()).add(group);
    this.neverSent();
    const deadline = activeScope(this.sender)?.deadline ?? Infinity;
    if (now() < deadline) return this.publish(bare, callback, group);
    // Another group may have run it, or this one before a rebalance.
    if (group) this.sent();
    callback({ err: new DeadlineExceededError(), isDisposed: true });
  }

  private settle(reply: Reply): void {
    const { err, isDisposed } = reply;
    if (!err) return this.answered();
    // What a handler throws arrives as data, so an Error is the transport's own.
    if (!isDisposed && types.isNativeError(err)) {
      // A broker's client may have sent the request before the connection that it now fails to renew.
      const refused = neverConnected(err) && !isBrokerClient(this.nest, this.client);
      return this.failedWithoutReply(!this.published || refused);
    }
    this.published = true;
    this.answeredWithError(signalsOf(err, isFlagged(reply)));
  }
}

/** A connection serves later callers too, and must not keep the scope of the first. */
export function connectOutsideScope(client: Client): unknown {
  return storage.run(undefined, () => client.connect());
}

function addressOf(tcpClient: object): string {
  const { host, port } = tcpClient as { host: string; port: number };
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}
