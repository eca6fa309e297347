import { types } from 'node:util';
import { Observable, throwError, type Subscriber, type Subscription } from 'rxjs';
import { neverConnected } from '../../classify/unsent.js';
import { LastResponse } from '../../context/last-response.js';
import { activeScope, storage, type Abort, type Scope } from '../../context/scope.js';
import { beginWrite, NO_REPLY } from '../../context/writes.js';
import { sendingScope } from '../../wire/sender.js';
import { OutgoingRpc } from '../rpc/outgoing-rpc.js';
import { isFlagged, listenForFlags, type Reply } from './reply-flag.js';

// The `send` and `emit` of ClientProxy, which every transport but gRPC inherits.

interface Packet {
  metadata?: Record<string, string>;
}

type Client = Parameters<typeof listenForFlags>[0] & {
  connect(): unknown;
  dispatchEvent(packet: Packet): unknown;
  publish(packet: Packet, callback: (reply: Reply) => void): (() => void) | undefined;
};

export type Dispatch = (this: Client, ...args: unknown[]) => Observable<unknown>;

/** `host:port` of the client's peer, or nothing if it talks to a broker. */
export type PeersOf = (client: object) => string[];

export function watchSend(send: Dispatch, peersOf: PeersOf): Dispatch {
  return function (...args) {
    return new Observable((subscriber) => {
      const origin = sendingScope();
      if (!origin) return send.apply(this, args).subscribe(subscriber);
      return new Request(origin, this, subscriber, peersOf).start(send, args);
    });
  };
}

/** An event is never answered, so it stays a write. Its consumer inherits nothing. */
export function watchEmit(emit: Dispatch): Dispatch {
  return function (...args) {
    const origin = sendingScope();
    if (!origin) return emit.apply(this, args);
    const scope = activeScope(origin);
    // An attempt that was given up must not write beside its successor. A request that is merely
    // late has none, and its event may be the only word of what it has done.
    const isAttempt = scope && scope.operation !== (scope as unknown);
    if (isAttempt && scope.aborted) return throwError(() => scope.aborted!.reason);

    const connect = (): unknown => {
      const connection = connectFreely(this);
      const write = beginWrite(origin);
      Promise.resolve(connection).catch(() => {
        write.retract();
        activeScope(origin)?.observe(new LastResponse(NO_REPLY));
      });
      return connection;
    };
    // A transport may itself send by HTTP or gRPC, which the scope would cancel.
    const dispatchEvent = (packet: Packet): unknown =>
      storage.run(undefined, () => this.dispatchEvent(packet));
    return emit.apply(viewOf(this, { connect, dispatchEvent }), args);
  };
}

class Request extends OutgoingRpc {
  private subscription: Subscription | undefined = undefined;
  private published = false;

  constructor(
    origin: Scope,
    private readonly client: Client,
    private readonly subscriber: Subscriber<unknown>,
    private readonly peersOf: PeersOf,
  ) {
    super(origin);
  }

  start(send: Dispatch, args: unknown[]): Subscription | void {
    const { client, subscriber } = this;
    const aborted = this.join();
    if (aborted) return subscriber.error(aborted.reason);
    subscriber.add(() => this.leave());
    const view = viewOf(client, {
      connect: () => connectFreely(client),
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
      storage.run(this.origin, () => this.subscriber.error(reason)),
    );
  }

  private publish(packet: Packet, callback: (reply: Reply) => void): (() => void) | undefined {
    const { client, origin } = this;
    // Metadata came to Nest's transports together with `createPacket`.
    const headers = 'createPacket' in client && this.headersFor(() => this.peersOf(client));
    if (headers) packet.metadata = { ...packet.metadata, ...headers };
    this.subscriber.add(listenForFlags(client));
    this.sent();
    const cleanUp = storage.run(undefined, () =>
      client.publish(packet, (reply) => {
        this.settle(reply);
        // A reply arrives in the context of its connection.
        storage.run(origin, callback, reply);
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
function connectFreely(client: Client): unknown {
  return storage.run(undefined, () => client.connect());
}

/** The client as one run of `send` or `emit` sees it. Its own methods keep the real `this`. */
function viewOf(client: Client, steps: Partial<Client>): Client {
  return new Proxy(client, {
    get(_, key) {
      if (Object.hasOwn(steps, key)) return steps[key as keyof Client];
      const member: unknown = Reflect.get(client, key);
      return typeof member === 'function' && key !== 'constructor' ? member.bind(client) : member;
    },
  });
}
