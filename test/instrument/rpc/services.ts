import { fileURLToPath } from 'node:url';
import { Controller, Module, type ModuleMetadata } from '@nestjs/common';
import { APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  GrpcMethod,
  GrpcStreamCall,
  GrpcStreamMethod,
  MessagePattern,
  Payload,
  Transport,
  type ClientGrpcProxy,
  type ClientProxy,
} from '@nestjs/microservices';
import {
  Backoff,
  Retryable,
  RetryContext,
  RetryMetricsService,
  RetryModule,
  RetryService,
  type RetryModuleOptions,
} from 'nestjs-retryable';
import type { Observable } from 'rxjs';
import { boot, closeAfterTest } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';

export interface Note {
  text: string;
}

/** Gets what Nest gives a handler: the payload, then the context or the metadata and the call. */
export type Handle = (note: any, ...rest: any[]) => unknown;

export interface Wire {
  name: string;
  newPort?: () => Promise<number>;
  options: (port: number) => any;
  /** Not for gRPC. */
  client?: (port: number) => ClientProxy;
  connect(port: number): (note?: Note) => Observable<any>;
}

/** Set for the brokers' specs, which also run on older versions. */
export const NEST: 10 | 11 | 12 = (globalThis as any).NEST_MAJOR ?? 12;

export const NOTE = { text: 'hello' };
export const NO_WAITS = { defaults: { backoff: Backoff.immediate() } };

/** With any interceptor, Nest gives a handler's outcome as an Observable. */
export const INTERCEPTED = {
  provide: APP_INTERCEPTOR,
  useValue: { intercept: (_: unknown, next: any) => next.handle() },
};

export function clientOf<T = ClientProxy>(options: any): T {
  const client = ClientProxyFactory.create(options);
  // Before Nest 12, a reply can end the subscription that a concurrent request is still waiting for.
  if (NEST < 12 && options.transport === Transport.MQTT)
    Object.assign(client, { unsubscribeFromChannel() {} });
  closeAfterTest({ close: async () => client.close() });
  return client as T;
}

export function messageWire(
  name: string,
  options: Wire['options'],
  newClient = (port: number) => clientOf(options(port)),
): Wire {
  return {
    name,
    options,
    client: newClient,
    connect(port) {
      const client = newClient(port);
      return (note = NOTE) => client.send('run', note);
    },
  };
}

export const tcp = messageWire('TCP', (port) => ({
  transport: Transport.TCP,
  options: { host: '127.0.0.1', port },
}));

export const grpc: Wire = {
  name: 'gRPC',
  options: (port) => ({
    transport: Transport.GRPC,
    options: {
      url: `127.0.0.1:${port}`,
      package: 'test',
      protoPath: fileURLToPath(new URL('work.proto', import.meta.url)),
      channelOptions: { 'grpc.enable_http_proxy': 0, 'grpc.use_local_subchannel_pool': 1 },
    },
  }),
  connect(port) {
    const work = grpcService(port);
    return (note = NOTE) => work.run(note);
  },
};

export function grpcService(port: number, channelOptions = {}) {
  const config = grpc.options(port);
  Object.assign(config.options.channelOptions, channelOptions);
  return clientOf<ClientGrpcProxy>(config).getService<any>('Work');
}

export interface ServiceOptions {
  /** `false` leaves the library out. */
  root?: RetryModuleOptions | false;
  metadata?: ModuleMetadata;
  /** Runs the microservice inside an HTTP app. */
  hybrid?: { inheritAppConfig?: boolean; deferInitialization?: boolean };
  beforeListen?: (microservice: any) => void;
  /** Puts `@Retryable()` on the message handler. */
  retryable?: boolean;
  /** One from `wire.newPort`, to which messages may already have been sent. */
  port?: number;
}

/** Starts a service whose every handler is `handle`. `runs` has what each run saw. */
export async function serve(wire: Wire, handle: Handle, options: ServiceOptions = {}) {
  const { root = NO_WAITS, metadata, hybrid, beforeListen } = options;
  const runs: { note: any; remainingMs?: number; retryAllowed?: boolean }[] = [];
  const run = (note: unknown, ...rest: unknown[]) => {
    runs.push({ note, ...RetryContext.current()?.toJSON() });
    return handle(note, ...rest);
  };

  const MaybeRetryable: any = options.retryable ? Retryable() : () => {};

  @Controller()
  class Messages {
    @MessagePattern('run') @MaybeRetryable run(@Payload() note: unknown, @Ctx() context: unknown) {
      return run(note, context);
    }
    @EventPattern('happened') happened(@Payload() note: unknown, @Ctx() context: unknown) {
      return run(note, context);
    }
  }

  @Controller()
  class Calls {
    @GrpcMethod('Work') run(...args: [unknown]) {
      return run(...args);
    }
    @GrpcMethod('Work') watch(...args: [unknown]) {
      return run(...args);
    }
    @GrpcStreamMethod('Work') collect(...args: [unknown]) {
      return run(...args);
    }
    @GrpcStreamMethod('Work') chat(...args: [unknown]) {
      return run(...args);
    }
    @GrpcStreamCall('Work') raw(...args: [unknown]) {
      return run(...args);
    }
    @GrpcStreamCall('Work') rawChat(...args: [unknown]) {
      return run(...args);
    }
  }

  @Module({
    ...metadata,
    imports: [...(root ? [RetryModule.forRoot(root)] : []), ...(metadata?.imports ?? [])],
    controllers: [wire === grpc ? Calls : Messages, ...(metadata?.controllers ?? [])],
  })
  class Service {}

  const port = options.port ?? (await (wire.newPort ?? freePort)());
  let app;
  if (hybrid) {
    app = closeAfterTest(await NestFactory.create(Service, { logger: false, abortOnError: false }));
    app.connectMicroservice(wire.options(port), hybrid);
    await app.init();
    await app.startAllMicroservices();
  } else {
    const config = { ...wire.options(port), logger: false, abortOnError: false };
    app = closeAfterTest(await NestFactory.createMicroservice(Service, config));
    beforeListen?.(app);
    await app.listen();
  }
  const retry = root ? app.get(RetryService) : undefined!;
  const metrics = root ? app.get(RetryMetricsService) : undefined!;
  return { app, port, runs, retry, metrics, call: wire.connect(port) };
}

/** An app that only makes calls. */
export async function caller(propagation?: RetryModuleOptions['propagation']) {
  const booted = await boot({}, { ...NO_WAITS, propagation });
  booted.app.useLogger(false);
  return booted;
}

export const failureOf = (work: Promise<unknown>): Promise<any> =>
  work.then(
    (value) => Promise.reject(new Error(`Expected a failure, got ${JSON.stringify(value)}`)),
    (error) => error,
  );

export const never = () => new Promise<never>(() => {});

export const down = () => Promise.reject(new Error('down'));

export async function until(condition: () => unknown) {
  for (let tries = 0; !condition(); tries++) {
    if (tries === 2000) throw new Error(`Never true: ${condition.toString()}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}
