import type { Runtime } from '../../context/runtime.js';
import { shared } from '../../settings/shared.js';
import { runIn } from '../http-server/http-request.js';
import { scopeToEnter } from '../http-server/route-scope.js';
import type { Instrument } from '../instrument.js';
import type { AnyMethod } from '../patch.js';

// Not a global interceptor: any interceptor makes Nest run each route through RxJS, which can halve
// its throughput, and puts off an `@Sse` handler until its stream has answered 200.

type Exports = { RouterExplorer: { prototype: object } };
type Explorer = { container: { getModules(): object } };
type Route = (request: object, response: object, next: unknown) => unknown;

/** The apps that have asked for this, by their `ModulesContainer`. The patch is the whole process's. */
export const routedApps = shared('routed-apps', () => new WeakMap<object, Runtime>());

/** Gives each route, from its request-scoped providers to its filters, the scope of its own request. */
export const routes: Instrument<Exports> = {
  name: 'Nest routes',
  kind: 'process',
  lost: 'Context that middleware has lost does not come back, unless you bind RetryContextInterceptor.',
  load: () => import('@nestjs/core/router/router-explorer.js'),
  install(patches, { RouterExplorer: { prototype } }) {
    for (const name of ['createCallbackProxy', 'createRequestScopedHandler']) {
      patches.wrap<AnyMethod<Explorer, Route>>(prototype, name, (create, self, args) => {
        const route = create.apply(self, args);
        const runtime = patches.tryStep(() => routedApps.get(self.container.getModules()));
        if (!runtime) return route;
        return (request, response, next) =>
          runIn(scopeToEnter(runtime, request, response), () => route(request, response, next));
      });
    }
  },
};
