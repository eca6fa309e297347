import { PATH_METADATA, SSE_METADATA } from '@nestjs/common/constants.js';
import { shared } from '../../settings/shared.js';
import type { Instrument } from '../instrument.js';

// Any interceptor makes Nest put off a handler until its result is subscribed to. A custom transport
// may never subscribe, and a stream of server-sent events may by then have answered 200.

type Exports = { InterceptorsContextCreator: { prototype: object } };
type ListInterceptors = (instance: object, handler: object) => object[];

/** Global interceptors that are to apply to ordinary HTTP routes, and to no other handler. */
export const forRoutesOnly = shared('route-interceptors', () => new WeakSet<object>());

export const routeInterceptors: Instrument<Exports> = {
  name: 'Nest interceptors',
  kind: 'process',
  lost: "RetryContextInterceptor also wraps @Sse routes and other handlers, which then start later. Use mount: 'middleware'.",
  load: () => import('@nestjs/core/interceptors/interceptors-context-creator.js'),
  install(patches, { InterceptorsContextCreator: { prototype } }) {
    patches.wrap<ListInterceptors>(prototype, 'create', (create, self, args) => {
      const all = create.apply(self, args);
      const has = (key: string): boolean => Reflect.hasMetadata(key, args[1]);
      const isOrdinaryRoute = has(PATH_METADATA) && !has(SSE_METADATA);
      return isOrdinaryRoute ? all : all.filter((each) => !forRoutesOnly.has(each));
    });
  },
};
