import { Logger } from '@nestjs/common';
import { field } from '../../classify/field.js';
import type { RequestScope } from '../../context/request-scope.js';
import type { Runtime } from '../../context/runtime.js';
import { storage } from '../../context/scope.js';
import { FaultLog } from '../../metrics/fault-log.js';
import { kafkaDeliveries } from '../brokers/kafka/delivery.js';
import { rabbitMqDeliveries } from '../brokers/rabbitmq/delivery.js';
import type { Microservices } from '../microservices/load.js';
import { wrapOwn, type AnyMethod, type Patches } from '../patch.js';
import { FORGETFUL, type Broker } from './broker.js';
import { ConsumedMessage } from './consumed-message.js';
import { Consumer } from './consumer.js';
import { decoratedMethodsIn, handlersOf, type Modules } from './decorated-handlers.js';

/** Gives a message its delivery, unless it needs none. */
export type Receive = (scope: RequestScope, args: unknown[]) => ConsumedMessage | undefined;

/** For each of a server's handlers that has one of our decorators. */
export const receivers = new WeakMap<object, Receive>();

interface Microservice {
  container: { getModules(): object };
}

/** Looks after the messages of a server's decorated handlers. A server that has none is left alone. */
export function watchConsumers(
  nest: Microservices,
  microservice: Microservice,
  server: object,
  runtime: Runtime,
  patches: Patches,
): void {
  const methodsOf = decoratedMethodsIn(microservice.container.getModules() as Modules);
  const decorated = [...handlersOf(server).values()].filter(
    (handler) => methodsOf(handler).length > 0,
  );
  const broker = decorated.length > 0 ? brokerOf(nest, server) : undefined;
  if (!broker) return;
  const consumer = new Consumer(
    broker,
    new FaultLog((line) => new Logger('Retryable').error(line)),
  );
  for (const handler of decorated) {
    const shared = { methods: methodsOf(handler), areSeveral: !!handler.next, settleLate: false };
    receivers.set(handler, (scope, [payload, context]) => {
      const isEvent = handler.isEventHandler === true || broker.expectsReply?.(context) === false;
      if (!isEvent && !broker.keepsMessages) return undefined;
      return new ConsumedMessage(scope, consumer, shared, isEvent, payload, context);
    });
  }

  // On a signal Nest runs the shutdown hooks first, but `close()` closes the server first.
  runtime.onClose(() => consumer.drain());
  wrapOwn(server, 'close', async (close, _, args) => {
    await consumer.drain();
    await broker.flush?.();
    return close.apply(server, args);
  });
  patches.tryStep(() => watchErrors(microservice));
  patches.tryStep(() => watchRuns(microservice));
}

/** A custom transport has acks and timeouts of its own, which a held message could outlast. */
function brokerOf(nest: Microservices, server: object): Broker | undefined {
  if (server instanceof nest.ServerRMQ) return rabbitMqDeliveries(server);
  if (server instanceof nest.ServerKafka)
    return kafkaDeliveries(server, nest.KafkaRetriableException);
  const forgetful = [nest.ServerNats, nest.ServerMqtt, nest.ServerRedis, nest.ServerTCP];
  return forgetful.some((type) => server instanceof type) ? FORGETFUL : undefined;
}

/** The filters leave only "Internal server error" of what a guard, a pipe or the method threw. */
function watchErrors(microservice: Microservice): void {
  wrapOwn(partOf(microservice, 'rpcProxy'), 'handleError', (handle: AnyMethod, self, args) => {
    const message = currentMessage();
    if (message) message.thrown ??= { error: args[2] };
    return handle.apply(self, args);
  });
}

/** An interceptor may give up on a method that goes on running. */
function watchRuns(microservice: Microservice): void {
  const interceptors = partOf(microservice, 'interceptorsConsumer');
  wrapOwn(interceptors, 'intercept', (intercept: AnyMethod, self, args) => {
    const message = (args[0] as unknown[]).length > 0 ? currentMessage() : undefined;
    if (!message) return intercept.apply(self, args);
    const method = args[4] as () => Promise<unknown>;
    const watched = (): Promise<unknown> => {
      const run = method();
      message.noteRun(run);
      return run;
    };
    return intercept.apply(self, [...args.slice(0, 4), watched, ...args.slice(5)]);
  });
}

/** One of the objects through which Nest runs every handler of a microservice. */
function partOf(microservice: Microservice, name: string): object {
  const path = ['microservicesModule', 'listenersController', 'contextCreator', name];
  return Object(path.reduce<unknown>((holder, key) => field(holder, key), microservice)) as object;
}

function currentMessage(): ConsumedMessage | undefined {
  const delivery = storage.getStore()?.bounds.delivery;
  return delivery instanceof ConsumedMessage ? delivery : undefined;
}
