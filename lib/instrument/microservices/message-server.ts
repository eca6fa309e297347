import { field, isObject, textField } from '../../classify/field.js';
import type { RequestLimits } from '../../context/request-scope.js';
import type { Runtime } from '../../context/runtime.js';
import { storage } from '../../context/scope.js';
import { NO_TERMS } from '../../wire/request-headers.js';
import { inheritanceOf, scopeHandlers, type Server } from '../rpc/incoming.js';
import { MessageScope } from '../rpc/message-scope.js';
import { addFlag, type Reply } from './reply-flag.js';

type Respond = (reply: Reply) => unknown;

export interface MessageServer extends Server {
  send(results: unknown, respond: Respond): unknown;
  /** In Nest 12. It answers by itself when an exception filter has thrown. */
  handleRequest?(context: object, produce: unknown, respond: Respond): unknown;
}

/** Nobody waits for an event, and nobody but its consumer can retry it. */
const UNBOUND: RequestLimits = { ...NO_TERMS, serviceMs: Infinity };

/** Serves every transport but gRPC, custom ones too. */
export function watchMessageServer(server: MessageServer, runtime: Runtime): void {
  const rejected = new WeakMap<object, MessageScope>();
  scopeHandlers(server, ([, context], { isEventHandler }) => {
    if (isEventHandler) return new MessageScope(runtime, UNBOUND);
    const metadata = ask(context, 'getMetadata');
    const inheritance = inheritanceOf(runtime, metadata, () => peerOf(context));
    const scope = new MessageScope(runtime, inheritance);
    if (isObject(context)) scope.onRejection = () => rejected.set(context, scope);
    return scope;
  });

  // A scope hands its results on in its own context.
  const send = server.send.bind(server);
  server.send = (results, respond) =>
    send(
      results,
      flagging(respond, () => storage.getStore()),
    );

  const handleRequest = server.handleRequest?.bind(server);
  if (!handleRequest) return;
  server.handleRequest = (context, produce, respond) =>
    handleRequest(
      context,
      produce,
      flagging(respond, () => rejected.get(context)),
    );
}

function flagging(respond: Respond, findScope: () => unknown): Respond {
  return (reply) => {
    const scope = reply.err && findScope();
    if (scope instanceof MessageScope && scope.forbidsRetry) addFlag(reply);
    return respond(reply);
  };
}

/** Only TCP has a peer. */
function peerOf(context: unknown): string | undefined {
  const socket = field(ask(context, 'getSocketRef'), 'netSocket');
  return textField(socket, 'remoteAddress') || undefined;
}

/** What a context says, if its transport and its version of Nest have the method. */
function ask(context: unknown, name: string): unknown {
  const method = field(context, name);
  return typeof method === 'function' ? method.call(context) : undefined;
}
