import { field } from '../../classify/field.js';
import { inThisScope } from '../driver.js';
import type { AnyMethod } from '../patch.js';

// pg's `query` takes a text, a config or an object that submits itself, and answers by a promise, a
// callback, or that object's handlers.

/** A cursor, a `COPY` stream or a `Query` of the user's own. */
interface Submittable {
  handleError(error: unknown, connection: unknown): void;
}

type Listener = (error: unknown, result?: unknown) => void;

/** Each can run the user's code, which would otherwise have the context of the socket. */
const HANDLERS = ['handleDataRow', 'handlePortalSuspended', 'handleReadyForQuery', 'handleError'];

export function isSubmittable(config: unknown): config is Submittable {
  return typeof field(config, 'submit') === 'function';
}

/** A prepared statement may be run by its name alone, and pg-query-stream keeps its text in a cursor. */
export function sqlOf(config: unknown, prepared?: Record<string, string>): string | undefined {
  if (typeof config === 'string') return config;
  const text = field(config, 'text') ?? field(field(config, 'cursor'), 'text');
  if (typeof text === 'string') return text;
  const name = field(config, 'name');
  if (typeof name !== 'string' && !isSubmittable(config)) return undefined;
  const known = field(prepared, name as string);
  // A text that is not known counts as a write, as an `EXECUTE` does.
  return typeof known === 'string' ? known : 'EXECUTE';
}

/** It may follow the values, stand for them, or be in the config. */
export function callbackIn([config, values, last]: unknown[]): AnyMethod | undefined {
  const callback = last || (typeof values === 'function' ? values : field(config, 'callback'));
  return typeof callback === 'function' ? (callback as AnyMethod) : undefined;
}

/** `args` itself if there is no callback to wrap. The user's config is left as it is. */
export function withCallback(args: unknown[], wrap: (callback: AnyMethod) => AnyMethod): unknown[] {
  const callback = callbackIn(args);
  if (!callback) return args;
  const at = args.lastIndexOf(callback);
  if (at > 0) return args.with(at, wrap(callback));
  if (isSubmittable(args[0])) return args;
  const own = { callback: { value: wrap(callback), writable: true } };
  return args.with(0, Object.create(args[0] as object, own));
}

/** Makes the query, and tells `listener` of its outcome before the user hears of it. */
export function follow(
  args: unknown[],
  listener: Listener,
  query: (args: unknown[]) => unknown,
): unknown {
  const submits = isSubmittable(args[0]);
  if (submits) followHandlers(args[0] as object, listener);
  const changed = withCallback(args, (callback) => after(listener, callback));
  const result = query(changed);
  if (submits || changed !== args || typeof field(result, 'then') !== 'function') return result;
  // Not a second listener, which would hide an unhandled rejection and cut the error's stack short.
  return (result as Promise<unknown>).then(
    (rows) => (listener(undefined, rows), rows),
    (error: unknown) => {
      listener(error);
      throw error;
    },
  );
}

function followHandlers(query: object, listener: Listener): void {
  const listeners: Record<string, Listener | undefined> = {
    handleError: listener,
    handleReadyForQuery: () => listener(undefined),
  };
  for (const name of HANDLERS) {
    const handler = field(query, name);
    if (typeof handler !== 'function') continue;
    const value = after(listeners[name], handler as AnyMethod);
    Reflect.defineProperty(query, name, { value, writable: true, configurable: true });
  }
}

function after(listener: Listener | undefined, callback: AnyMethod): AnyMethod {
  return inThisScope(function (this: unknown, ...args: unknown[]): unknown {
    listener?.(args[0], args[1]);
    return callback.apply(this, args);
  });
}
