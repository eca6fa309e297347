import { Observable, throwError } from 'rxjs';
import { refusalIn } from '../../context/refusal.js';
import { activeScope, storage } from '../../context/scope.js';
import { NO_REPLY } from '../../context/writes/shown-write.js';
import { beginWrite } from '../../context/writes/write.js';
import { currentSender } from '../../wire/sender.js';
import type { Instrument } from '../instrument.js';
import { methodOf, viewOf, type Around } from '../patch.js';
import { noteReply } from '../rpc/outgoing-rpc.js';
import { watchBrokerClients } from './brokers.js';
import { loadMicroservices, type Microservices } from './load.js';
import {
  connectOutsideScope,
  MessageRequest,
  type Dispatch,
  type Packet,
} from './message-request.js';

/** The `send` and `emit` of ClientProxy, which every transport but gRPC inherits. */
export const messageClients: Instrument<Microservices> = {
  name: '@nestjs/microservices clients',
  kind: 'client',
  lost: 'Messages may carry no flag or deadline, and a retry may send a message or an event again.',
  load: loadMicroservices,
  install(patches, nest) {
    const { ClientProxy, ClientKafka, ClientTCP } = nest;
    // The steps of `send` and `emit`, which each transport implements.
    for (const step of ['connect', 'publish', 'dispatchEvent']) methodOf(ClientTCP.prototype, step);
    patches.wrap<Dispatch>(ClientProxy.prototype, 'send', (send, client, args) => {
      return new Observable((subscriber) => {
        const sender = currentSender();
        if (!sender) return send.apply(client, args).subscribe(subscriber);
        return new MessageRequest(sender, client, subscriber, nest).start(send, args);
      });
    });
    patches.wrap(ClientProxy.prototype, 'emit', watchEmit);
    const kafka = ClientKafka.prototype;
    if ('emitBatch' in kafka) patches.wrap(kafka, 'emitBatch', watchEmit);
    watchBrokerClients(nest, patches);
  },
};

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
      noteReply(sender, NO_REPLY);
    });
    return connection;
  };
  // A transport may itself send by HTTP or gRPC, which the scope would cancel.
  const dispatchEvent = (packet: Packet): unknown =>
    storage.run(undefined, () => client.dispatchEvent(packet));
  return emit.apply(viewOf(client, { connect, dispatchEvent }), args);
};
