import { Logger, type OnApplicationShutdown, type Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { InterceptorsContextCreator } from '@nestjs/core/interceptors/interceptors-context-creator.js';
import { field } from '../classify/field.js';
import type { Runtime } from '../context/runtime.js';
import { shared } from '../settings/shared.js';
import { settingsOf } from '../wire/options.js';
import { Patch } from '../instrument/patch.js';
import { watchGrpcCalls } from '../instrument/grpc/grpc-client.js';
import { answerOwnErrors, watchGrpcServer } from '../instrument/grpc/grpc-server.js';
import { watchEmit, watchSend, type Dispatch } from '../instrument/microservices/message-client.js';
import {
  watchMessageServer,
  type MessageServer,
} from '../instrument/microservices/message-server.js';
import type { Binding } from './binding.js';
import { keepToRoutes } from './interceptor-reach.js';
import { APP_BINDING } from './tokens.js';

// Nest's own hooks would not do. A client or a server holds only one, which the user may want; older
// versions have none; and a hybrid app's microservices do not get its global interceptors.

type Microservices = typeof import('@nestjs/microservices');

interface Microservice {
  container: { getModules(): ModulesContainer };
  serverInstance?: MessageServer;
  /** Its name in Nest 10. */
  server?: MessageServer;
}

const transports = shared('transports', () => ({
  apps: new Map<ModulesContainer, Runtime>(),
  patches: [] as { undo(): void }[],
}));

/** Carries the flag and the deadline over gRPC and Nest's transports, where those are installed. */
class TransportMount implements OnApplicationShutdown {
  constructor(private readonly modules: ModulesContainer) {}

  onApplicationShutdown(): void {
    if (transports.apps.delete(this.modules) && transports.apps.size === 0) restore();
  }
}

export const transportMount: Provider = {
  provide: TransportMount,
  inject: [APP_BINDING, ModulesContainer],
  async useFactory({ runtime }: Binding, modules: ModulesContainer): Promise<TransportMount> {
    const [nest, grpc] = [await loadMicroservices(), await loadGrpcCalls()];
    transports.apps.set(modules, runtime);
    restore();
    patch(InterceptorsContextCreator.prototype, 'create', keepToRoutes);
    if (nest) patchServers(nest);
    if ([...transports.apps.values()].some((app) => settingsOf(app).instrument)) {
      if (nest) patchClients(nest);
      if (grpc) patchGrpcCalls(grpc);
    }
    return new TransportMount(modules);
  },
};

function patchServers(nest: Microservices): void {
  const watchServer = (registerListeners: (this: Microservice) => void) =>
    function (this: Microservice): void {
      registerListeners.call(this);
      const runtime = transports.apps.get(this.container.getModules());
      const server = this.serverInstance ?? this.server;
      // A custom strategy need not extend Nest's Server.
      if (!runtime || !(server instanceof nest.Server)) return;
      if (server instanceof nest.ServerGrpc) watchGrpcServer(server as MessageServer, runtime);
      else watchMessageServer(server, runtime);
    };
  patch(nest.NestMicroservice.prototype, 'registerListeners', watchServer);
  patch(nest.BaseRpcExceptionFilter.prototype, 'catch', answerOwnErrors);
  patch(nest.GrpcExceptionFilter?.prototype, 'catch', answerOwnErrors);
}

function patchClients({ ClientProxy, ClientKafka, ClientTCP }: Microservices): void {
  const peersOf = (client: object): string[] => {
    if (!(client instanceof ClientTCP)) return [];
    const { host, port } = client as unknown as { host: string; port: number };
    return [host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`];
  };
  patch(ClientProxy.prototype, 'send', (send: Dispatch) => watchSend(send, peersOf));
  patch(ClientProxy.prototype, 'emit', watchEmit);
  patch(ClientKafka.prototype, 'emitBatch', watchEmit);
}

function patchGrpcCalls(calls: object): void {
  if (field(calls, 'getInterceptingCall'))
    return patch(calls, 'getInterceptingCall', watchGrpcCalls);
  new Logger('Retryable').warn(
    'This version of @grpc/grpc-js cannot be instrumented. Its calls carry no flag or deadline, and ' +
      'one that outlasts attemptTimeout may be sent again. Use @grpc/grpc-js 1.14, or upgrade nestjs-retryable.',
  );
}

/** Wraps a function, if the installed version has it. */
function patch<F extends (...args: never[]) => unknown>(
  holder: object | undefined,
  name: string,
  watch: (original: F) => F,
): void {
  if (!holder || typeof field(holder, name) !== 'function') return;
  const replace = (original: F, applied: Patch<F>): F => {
    const watched = watch(original);
    return function (this: unknown, ...args) {
      return Reflect.apply(applied.active ? watched : original, this, args);
    } as F;
  };
  transports.patches.push(new Patch(holder, name, replace));
}

function restore(): void {
  for (const applied of transports.patches.splice(0)) applied.undo();
}

// Not `loadPeer`: the app may merely have these, so none of their versions may stop it. A package that
// is installed but broken is reported by whoever really needs it.

async function loadMicroservices(): Promise<Microservices | undefined> {
  const nest = await import('@nestjs/microservices').catch(() => undefined);
  // A bundler that is told to leave the package out may put an empty module in its place.
  return nest?.NestMicroservice && nest;
}

/** The exports of one small file of grpc-js, which does not load the rest. Empty if the file is gone. */
async function loadGrpcCalls(): Promise<object | undefined> {
  try {
    const loaded: { default?: object } =
      await import('@grpc/grpc-js/build/src/client-interceptors.js');
    return loaded.default ?? loaded;
  } catch {
    const grpc = await import('@grpc/grpc-js').catch(() => undefined);
    return grpc && {};
  }
}
