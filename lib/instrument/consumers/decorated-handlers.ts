import { SITES, type ListedSite } from '../../context/sites.js';
import { methodOf } from '../patch.js';

const PATTERN = 'microservices:pattern';
const PATTERN_EXTRAS = 'microservices:pattern_extras';
const PARAMETERS = '__routeArguments__';
/** `RpcParamtype.CONTEXT`, before the parameter's index. */
const CONTEXT_PARAMETER = '6:';

export interface Modules {
  values(): Iterable<{ controllers: Map<unknown, { metatype?: unknown }> }>;
}

/** A server's handler. Further event handlers of its pattern follow in `next`. */
export interface Handler {
  (...args: unknown[]): unknown;
  extras?: object;
  next?: Handler;
  isEventHandler?: boolean;
}

/** By pattern. It is the server's own map, so a handler can be replaced in it. */
export function handlersOf(server: object): Map<unknown, Handler> {
  return methodOf(server, 'getHandlers').call(server) as Map<unknown, Handler>;
}

export function isMessageHandler({ target, key }: ListedSite): boolean {
  return Reflect.hasMetadata(PATTERN, Reflect.get(target, key) as object);
}

export function takesContext({ target, key }: ListedSite): boolean {
  const parameters = Reflect.getMetadata(PARAMETERS, target.constructor, key) as object | undefined;
  return Object.keys(parameters ?? {}).some((each) => each.startsWith(CONTEXT_PARAMETER));
}

/**
 * Gives what our decorators have wrapped on a handler. Nest keeps no link from a handler to its
 * method, but the two share the object of the pattern's extras.
 */
export function decoratedMethodsIn(modules: Modules): (handler: Handler) => unknown[] {
  const byExtras = new Map<unknown, unknown[]>();
  for (const { controllers } of modules.values()) {
    for (const { metatype } of controllers.values()) {
      for (const { target, key, method } of sitesOf(metatype)) {
        const extras: unknown = Reflect.getMetadata(
          PATTERN_EXTRAS,
          Reflect.get(target, key) as object,
        );
        if (extras) byExtras.set(extras, [...(byExtras.get(extras) ?? []), method]);
      }
    }
  }
  const methodsOf = (handler: Handler | undefined): unknown[] =>
    handler ? [...(byExtras.get(handler.extras) ?? []), ...methodsOf(handler.next)] : [];
  return methodsOf;
}

function sitesOf(type: unknown): ListedSite[] {
  if (typeof type !== 'function') return [];
  return (Reflect.getMetadata(SITES, type.prototype as object) as ListedSite[] | undefined) ?? [];
}
