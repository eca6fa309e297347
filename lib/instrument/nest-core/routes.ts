import { storage } from '../../context/scope.js';
import { settingsOf } from '../../wire/options.js';
import { scopeToEnter } from '../http-server/route-scope.js';
import type { Instrument } from '../instrument.js';
import type { AnyMethod } from '../patch.js';
import { runtimeByModules } from './runtime-by-modules.js';

// Not a global interceptor: any interceptor makes Nest run each route through RxJS, which can halve
// its throughput, and puts off an `@Sse` handler until its stream has answered 200.

type Exports = { RouterExplorer: { prototype: object } };
type Explorer = { container: { getModules(): object } };
type Route = (request: object, response: object, next: unknown) => unknown;

/** Gives each route, from its guards to its filters, the scope of its own request. */
export const routes: Instrument<Exports> = {
  name: 'Nest routes',
  kind: 'process',
  lost: 'Context that middleware has lost does not come back, unless you bind RetryContextInterceptor.',
  load: () => import('@nestjs/core/router/router-explorer.js'),
  install(patches, { RouterExplorer: { prototype } }) {
    patches.wrap<AnyMethod<Explorer, Route>>(
      prototype,
      'createCallbackProxy',
      (create, self, args) => {
        const route = create.apply(self, args);
        const runtime = patches.tryStep(() => runtimeByModules.get(self.container.getModules()));
        if (!runtime || settingsOf(runtime).mount === 'middleware') return route;
        return (request, response, next) => {
          const scope = scopeToEnter(runtime, request, response);
          return scope
            ? storage.run(scope, route, request, response, next)
            : route(request, response, next);
        };
      },
    );
  },
};
