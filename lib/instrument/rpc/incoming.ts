import type { RequestLimits } from '../../context/request-scope.js';
import type { Runtime } from '../../context/runtime.js';
import { settingsOf } from '../../wire/options.js';
import { harmlessly } from '../patch.js';
import { NO_TERMS, readInheritance } from '../../wire/request-headers.js';
import { accepts } from '../../wire/trust.js';
import type { MessageScope } from './message-scope.js';

export type Handler = ((...args: unknown[]) => unknown) & { isEventHandler?: boolean };

export interface Server {
  getHandlers(): Map<string, Handler>;
}

/** Gives each run of the server's handlers the scope that `open` makes for it. */
export function scopeHandlers(
  server: Server,
  open: (args: unknown[], handler: Handler) => MessageScope,
): void {
  const handlers = server.getHandlers();
  for (const [pattern, handler] of handlers) {
    // A proxy, since Nest keeps a handler's options and its siblings as properties of it.
    const apply = (_: Handler, self: unknown, args: unknown[]): unknown => {
      const run = (): unknown => handler.apply(self, args);
      const scope = harmlessly(() => open(args, handler));
      return scope ? scope.handle(run) : run();
    };
    handlers.set(pattern, new Proxy(handler, { apply }));
  }
}

/** What a request inherits. `nativeMs` is the time that the transport's own deadline leaves. */
export function inheritanceOf(
  runtime: Runtime,
  metadata: unknown,
  peer: () => string | undefined,
  nativeMs: number = Infinity,
  stillArriving: boolean = false,
): RequestLimits {
  const settings = settingsOf(runtime);
  const stated = readInheritance(metadata, stillArriving);
  const terms = { ...stated, callerMs: Math.min(stated.callerMs, nativeMs) };
  const asks = terms.held || terms.callerMs < Infinity || terms.afterReceiptMs !== undefined;
  const counts = asks && accepts(settings, peer(), metadata);
  return { ...(counts ? terms : NO_TERMS), serviceMs: settings.deadline };
}
