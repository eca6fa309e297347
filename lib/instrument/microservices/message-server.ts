import { field, isObject, textField } from '../../classify/field.js';
import { FLAG_HEADER } from '../../classify/headers.js';
import type { RequestLimits } from '../../context/request-scope.js';
import { storage } from '../../context/scope.js';
import type { Runtime } from '../../context/runtime.js';
import { NO_LIMITS } from '../../wire/request-headers.js';
import { limitsOf } from '../../wire/trust.js';
import type { BrokerHeaders } from '../brokers/broker-headers.js';
import { wrapOwn, type Patches } from '../patch.js';
import { MessageScope } from '../rpc/message-scope.js';
import { scopeHandlers } from '../rpc/scope-handlers.js';
import { discardIfExpired, ExpiredRequest } from './expired-request.js';
import type { Reply } from './reply-flag.js';

type Respond = (reply: Reply) => unknown;

/** Nobody waits for an event, and nobody but its consumer can retry it. */
const UNBOUND: RequestLimits = { ...NO_LIMITS, serviceMs: Infinity };

/** Serves every transport but gRPC, custom ones too. */
export function watchMessageServer(
  server: object,
  broker: BrokerHeaders | undefined,
  runtime: Runtime,
  patches: Patches,
): void {
  const rejected = new WeakMap<object, MessageScope>();
  const flagReply = broker?.flagReplies?.(server);
  scopeHandlers(server, patches, ([, context], { isEventHandler }) => {
    if (isEventHandler) return new MessageScope(runtime, UNBOUND);
    const metadata = callIfPresent(context, 'getMetadata') ?? broker?.read(context as never);
    const limits = limitsOf(runtime, metadata, () => peerOf(context));
    const expiry = broker && discardIfExpired(broker, server, context, metadata, limits);
    if (expiry) return new ExpiredRequest(runtime, limits, expiry);
    if (flagReply) return new FlaggingScope(runtime, limits, () => flagReply(context as never));
    const scope = new MessageScope(runtime, limits);
    if (isObject(context)) scope.onRejection = () => rejected.set(context, scope);
    return scope;
  });

  // A scope hands its results on in its own context.
  const running = (): unknown => storage.getStore();
  wrapOwn(server, 'send', (send, _, [results, respond]) =>
    send.call(server, results, flagging(respond, running)),
  );
  // Nest 12 answers from here when an exception filter has thrown.
  if (!('handleRequest' in server)) return;
  wrapOwn(server, 'handleRequest', (handle, _, [context, produce, respond]) => {
    const findScope = (): unknown => rejected.get(context as object);
    return handle.call(server, context, produce, flagging(respond, findScope));
  });
}

/** A request whose broker's adapter has to be told of the flag. */
class FlaggingScope extends MessageScope {
  constructor(
    runtime: Runtime,
    limits: RequestLimits,
    private readonly flagReply: () => void,
  ) {
    super(runtime, limits);
    this.onRejection = (error) => this.toReply(error);
  }

  override toReply(error: unknown): unknown {
    if (this.forbidsRetry()) this.flagReply();
    return error;
  }
}

function flagging(respond: unknown, findScope: () => unknown): Respond {
  return (reply) => {
    const scope = reply.err && findScope();
    if (scope instanceof MessageScope && scope.forbidsRetry()) reply.status = FLAG_HEADER;
    // The PUBLISH by which Redis carries a reply is no write of the handler's.
    return storage.run(undefined, respond as Respond, reply);
  };
}

/** Only TCP has a peer. */
function peerOf(context: unknown): string | undefined {
  const socket = field(callIfPresent(context, 'getSocketRef'), 'netSocket');
  return textField(socket, 'remoteAddress') || undefined;
}

/** What a context says, if its transport and its version of Nest have the method. */
function callIfPresent(context: unknown, name: string): unknown {
  const method = field(context, name);
  return typeof method === 'function' ? method.call(context) : undefined;
}
