import { watchConsumers } from '../consumers/consumers.js';
import { answerOwnErrors, watchGrpcServer, type Catch } from '../grpc/grpc-server.js';
import type { Instrument } from '../instrument.js';
import { runtimeByModules } from '../nest-core/runtime-by-modules.js';
import type { AnyMethod, Patches } from '../patch.js';
import { brokerOfServer } from './brokers.js';
import { describingOwnErrors } from './error-reply.js';
import { loadMicroservices, type Microservices } from './load.js';
import { watchMessageServer } from './message-server.js';

// Nest's own hooks would not do. A client or a server holds only one, which the user may want; older
// versions have none; and a hybrid app's microservices do not get its global interceptors.

interface Microservice {
  container: { getModules(): object };
  serverInstance?: object;
  /** Its name in Nest 10. */
  server?: object;
}

export const microserviceServers: Instrument<Microservices> = {
  name: '@nestjs/microservices servers',
  kind: 'process',
  lost: "Handlers may miss their caller's flag and deadline, and error replies their flag and gRPC status.",
  load: loadMicroservices,
  install(patches, nest) {
    const { prototype } = nest.NestMicroservice;
    patches.wrap<AnyMethod<Microservice>>(prototype, 'registerListeners', (register, self) => {
      register.call(self);
      patches.tryStep(() => watchServer(nest, self, patches));
    });
    const baseFilter = nest.BaseRpcExceptionFilter.prototype;
    patches.wrap<Catch>(baseFilter, 'catch', (original, filter, args) =>
      answerOwnErrors(describingOwnErrors(original, baseFilter), filter, args),
    );
    // Older versions have no filter of this name.
    if (nest.GrpcExceptionFilter)
      patches.wrap(nest.GrpcExceptionFilter.prototype, 'catch', answerOwnErrors);
  },
};

function watchServer(nest: Microservices, microservice: Microservice, patches: Patches): void {
  const runtime = runtimeByModules.get(microservice.container.getModules());
  const server = microservice.serverInstance ?? microservice.server;
  if (!server) throw new Error("a microservice's server is missing");
  // A custom strategy need not extend Nest's Server.
  if (!runtime || !(server instanceof nest.Server)) return;
  patches.tryStep(() => watchConsumers(nest, microservice, server, runtime, patches));
  if (server instanceof nest.ServerGrpc) watchGrpcServer(server, runtime, patches);
  else watchMessageServer(server, brokerOfServer(nest, server), runtime, patches);
}
