import {
  INTERCEPTORS_METADATA,
  PATH_METADATA,
  RESPONSE_PASSTHROUGH_METADATA,
  ROUTE_ARGS_METADATA,
  SSE_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { IDEMPOTENT, type IdempotentMethod } from '../idempotent-method.js';

/** Whether the handler is given the response: not at all, to set headers on, or to send. */
export type ResponseAccess = 'none' | 'passthrough' | 'sends';

const RESPONSE_PARAMETERS = [`${RouteParamtypes.RESPONSE}:`, `${RouteParamtypes.NEXT}:`];

/** The method as it is once all decorators have been applied. */
function handlerOf({ site }: IdempotentMethod): object {
  return Reflect.get(site.target, site.key) as object;
}

/** Throws where the interceptor, which does the protecting, would not apply. */
export function requireRoute(method: IdempotentMethod): void {
  const handler = handlerOf(method);
  if (!Reflect.hasMetadata(PATH_METADATA, handler)) {
    method.refuse('is not an HTTP route, so it has no header to read. Add the option key.');
  }
  if (Reflect.getMetadata(IDEMPOTENT, handler) !== method) {
    method.refuse(
      'a decorator above it replaces the method and drops its metadata. Put @Idempotent above that one.',
    );
  }
  if (Reflect.hasMetadata(SSE_METADATA, handler)) {
    method.refuse('is an event stream, which cannot be replayed. Remove one of the decorators.');
  }
}

/**
 * The key is claimed inside all other interceptors, whatever the order of the decorators: one may
 * parse the body, and another may give up on a method that is still running.
 */
export function makeInnermost(method: IdempotentMethod): void {
  const handler = handlerOf(method);
  const all = Reflect.getMetadata(INTERCEPTORS_METADATA, handler) as object[];
  const rank = (interceptor: object): number =>
    Number(Reflect.hasMetadata(IDEMPOTENT, interceptor));
  const ordered = all.toSorted((a, b) => rank(a) - rank(b));
  Reflect.defineMetadata(INTERCEPTORS_METADATA, ordered, handler);
}

export function responseAccessOf({ site }: IdempotentMethod): ResponseAccess {
  const read = (key: string): unknown => Reflect.getMetadata(key, site.owner, site.key);
  const parameters = Object.keys(read(ROUTE_ARGS_METADATA) ?? {});
  if (!parameters.some((each) => RESPONSE_PARAMETERS.some((type) => each.startsWith(type))))
    return 'none';
  return read(RESPONSE_PASSTHROUGH_METADATA) ? 'passthrough' : 'sends';
}
