import { randomUUID } from 'node:crypto';
import { Controller, Inject, Injectable, Module, type Provider } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
} from '@nestjs/microservices';
import { RetryModule, RetryService } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { lastValueFrom } from 'rxjs';
import { closeAfterTest } from '../support/apps.js';

export { eventually } from '../deferred/queue-app.js';

/** One queue or topic, which several consumers can read one after another. */
export interface Source {
  pattern: string;
  transport: number;
  options: any;
  /** What to emit for a payload. */
  wrap?: (payload: object) => object;
}

export const newName = () => `t${randomUUID().slice(0, 8)}`;
export const outage = () => Object.assign(new Error('down'), { code: 'ECONNREFUSED' });
export const range = (count: number) => Array.from({ length: count }, (_, index) => index);
export const sorted = (ids: any[]) => ids.toSorted((a, b) => a - b);
export const byId = (options = {}) => Idempotent({ key: ({ id }) => id, ...options });
export const ack = (context: any) => context.getChannelRef().ack(context.getMessage());
export const nack = (context: any, requeue: boolean) =>
  context.getChannelRef().nack(context.getMessage(), false, requeue);

export interface Setup {
  /** From the top. */
  decorators: any[];
  work?: (id: any, context: any, call: (work: () => unknown) => Promise<unknown>) => unknown;
  /** Those of the service's method that `call` goes through. */
  beneath?: any[];
  takesContext?: boolean;
  isRequest?: boolean;
  /** Its shutdown hooks run before its server closes, as they do on a signal. */
  hybrid?: boolean;
  withoutRetryModule?: boolean;
  store?: any;
  imports?: any[];
  providers?: Provider[];
}

export async function startConsumer(source: Source, setup: Setup) {
  const { decorators, work, beneath = [], takesContext = true, imports = [] } = setup;
  const { store = new MemoryIdempotencyStore() } = setup;
  const runs: any[] = [];
  const done: any[] = [];
  const logs: string[] = [];

  @Injectable()
  class Service {
    async call(step: () => unknown) {
      return step();
    }
  }

  @Controller()
  class Orders {
    constructor(@Inject(Service) private readonly service: Service) {}

    async handle({ id }, context?: unknown) {
      runs.push(id);
      const result = await work?.(id, context, (step) => this.service.call(step));
      done.push(id);
      return result;
    }
  }

  Payload()(Orders.prototype, 'handle', 0);
  if (takesContext) Ctx()(Orders.prototype, 'handle', 1);
  const pattern = (setup.isRequest ? MessagePattern : EventPattern)(source.pattern);
  decorate(Orders, 'handle', [pattern, ...decorators]);
  decorate(Service, 'call', beneath);

  @Module({
    imports: [
      ...(setup.withoutRetryModule ? [] : [RetryModule.forRoot()]),
      IdempotencyModule.forRoot({ store, scope: 'shared', lease: '1s' }),
      ...imports,
    ],
    controllers: [Orders],
    providers: [Service, ...(setup.providers ?? [])],
  })
  class AppModule {}

  const record = (line: unknown) => void logs.push(String(line));
  const settings = { logger: { log() {}, warn: record, error: record }, abortOnError: false };
  // Nest 10 changes a Kafka consumer's groupId in place.
  const options = { ...source.options, consumer: { ...source.options.consumer } };
  const server = { transport: source.transport, options };
  const app: any = setup.hybrid
    ? await NestFactory.create(AppModule, settings)
    : await NestFactory.createMicroservice(AppModule, { ...settings, ...server });
  let closing: Promise<void> | undefined;
  const { close } = closeAfterTest({ close: (): Promise<void> => (closing ??= app.close()) });
  if (setup.hybrid) {
    app.connectMicroservice(server);
    await app.init();
    await app.startAllMicroservices();
  } else {
    await app.listen();
  }
  return { runs, done, logs, close, retry: (): RetryService => app.get(RetryService) };
}

function decorate({ prototype }: any, key: string, decorators: any[]) {
  const descriptor = Object.getOwnPropertyDescriptor(prototype, key)!;
  Object.defineProperty(prototype, key, Reflect.decorate(decorators, prototype, key, descriptor));
}

export function clientOf({ transport, options, pattern, wrap = (payload) => payload }: Source) {
  const client = closeAfterTest(
    ClientProxyFactory.create({
      transport,
      options: { ...options, noAck: true, producerOnlyMode: true },
    }),
  );
  return {
    async emit(this: void, ...ids: unknown[]) {
      for (const id of ids)
        await lastValueFrom(client.emit(pattern, wrap({ id })), { defaultValue: undefined });
    },
    emitRaw: (payload: object) =>
      lastValueFrom(client.emit(pattern, wrap(payload)), { defaultValue: undefined }),
    send: (id: unknown) => lastValueFrom(client.send(pattern, { id })),
  };
}
