import { types } from 'node:util';
import { Observable, throwError, type Subscriber, type Subscription } from 'rxjs';
import { neverConnected } from '../../classify/unsent.js';
import { LastResponse } from '../../context/last-response.js';
import { refusalIn } from '../../context/refusal.js';
import { activeScope, storage, type Scope } from '../../context/scope.js';
import type { Abort } from '../../errors/errors.js';
import { NO_REPLY } from '../../context/writes/shown-write.js';
import { beginWrite } from '../../context/writes/write.js';
import { currentSender, headersFor } from '../../wire/sender.js';
import type { Instrument } from '../instrument.js';
import { ignoreErrors, methodOf, viewOf, type AnyMethod, type Around } from '../patch.js';
import { OutgoingRpc } from '../rpc/outgoing-rpc.js';
import { loadMicroservices, type Microservices } from './load.js';
import { isFlagged, listenForFlags, type Reply } from './reply-flag.js';

type Packet = { metadata?: Record<string, string> };

type Client = Parameters<typeof listenForFlags>[0] & {
  connect(): unknown;
  dispatchEvent(packet: Packet): unknown;
  publish(packet: Packet, callback: (reply: Reply) => void): (() => void) | undefined;
};

type Dispatch = AnyMethod<Client, Observable<unknown>>;

/** The `send` and `emit` of ClientProxy, which every transport but gRPC inherits. */
export const messageClients: Instrument<Microservices> = {
  name: '@nestjs/microservices clients',
  kind: 'client',
  lost: 'Messages may carry no flag or deadline, and a retry may send a message or an event again.',
  load: loadMicroservices,
  install(patches, { ClientProxy, ClientKafka, ClientTCP }) {
    // The steps of `send` and `emit`, which each transport implements.
    for (const step of ['connect', 'publish', 'dispatchEvent']) methodOf(ClientTCP.prototype, step);
    patches.wrap<Dispatch>(ClientProxy.prototype, 'send', (send, client, args) => {
      const peers = (): string[] => (client instanceof ClientTCP ? [addressOf(client)] : []);
      return new Observable((subscriber) => {
        const sender = currentSender();
        if (!sender) return send.apply(client, args).subscribe(subscriber);
        return new Request(sender, client, subscriber, peers).start(send, args);
      });
    });
    patches.wrap(ClientProxy.prototype, 'emit', watchEmit);
    const kafka = ClientKafka.prototype;
    if ('emitBatch' in kafka) patches.wrap(kafka, 'emitBatch', watchEmit);
  },
};

function addressOf(tcpClient: object): string {
  const { host, port } = tcpClient as { host: string; port: number };
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** An event is never answered, so it stays a write. Its consumer inherits nothing. */
const watchEmit: Around<Dispatch> = (emit, client, args) => {
  const sender = currentSender();
  if (!sender) return emit.apply(client, args);
  const scope = sender.ended ? activeScope(sender) : sender;
  // An attempt that was given up must not write beside its successor. A request that is merely
  // late has none, and its event may be the only word of what it has done.
  const isAttempt = scope && scope.operation !== (scope as unknown);
  const refusal = isAttempt && refusalIn(sender, true);
  if (refusal) return throwError(() => refusal.reason);

  const connect = (): unknown => {
    const connection = connectOutsideScope(client);
    const write = beginWrite(sender, 'rpc');
    Promise.resolve(connection).catch(() => {
      write.retract();
      activeScope(sender)?.observe(new LastResponse(NO_REPLY));
    });
    return connection;
  };
  // A transport may itself send by HTTP or gRPC, which the scope would cancel.
  const dispatchEvent = (packet: Packet): unknown =>
    storage.run(undefined, () => client.dispatchEvent(packet));
  return emit.apply(viewOf(client, { connect, dispatchEvent }), args);
};

class Request extends OutgoingRpc {
  private subscription: Subscription | undefined = undefined;
  private published = false;

  constructor(
    sender: Scope,
    private readonly client: Client,
    private readonly subscriber: Subscriber<unknown>,
    /** `host:port` of the client's peer, or nothing if it talks to a broker. */
    private readonly peers: () => string[],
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
      publish: (packet, callback) => this.publish(packet, callback),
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

  private publish(packet: Packet, callback: (reply: Reply) => void): (() => void) | undefined {
    const { client, sender } = this;
    // Metadata came to Nest's transports together with `createPacket`.
    const headers = 'createPacket' in client && headersFor(sender, () => ignoreErrors(this.peers));
    if (headers) packet.metadata = { ...packet.metadata, ...headers };
    this.subscriber.add(listenForFlags(client));
    this.sent();
    const cleanUp = storage.run(undefined, () =>
      client.publish(packet, (reply) => {
        this.settle(reply);
        // A reply arrives in the context of its connection.
        storage.run(sender, callback, reply);
      }),
    );
    this.published = true;
    return cleanUp;
  }

  private settle(reply: Reply): void {
    const { err, isDisposed } = reply;
    if (!err) return this.answered();
    // What a handler throws arrives as data, so an Error is the transport's own.
    if (!isDisposed && types.isNativeError(err)) {
      return this.failedWithoutReply(!this.published || neverConnected(err));
    }
    this.published = true;
    const flagged = isFlagged(reply);
    this.answeredWithError({ status: undefined, retryAfterMs: undefined, flagged, vetoed: false });
  }
}

/** A connection serves later callers too, and must not keep the scope of the first. */
function connectOutsideScope(client: Client): unknown {
  return storage.run(undefined, () => client.connect());
}
