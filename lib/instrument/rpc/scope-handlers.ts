import { receivers } from '../consumers/consumers.js';
import { methodOf, type Patches } from '../patch.js';
import type { MessageScope } from './message-scope.js';

type Handler = ((...args: unknown[]) => unknown) & { isEventHandler?: boolean };

/** Gives each run of the server's handlers the scope that `open` makes for it. */
export function scopeHandlers(
  server: object,
  patches: Patches,
  open: (args: unknown[], handler: Handler) => MessageScope,
): void {
  const handlers = methodOf(server, 'getHandlers').call(server) as Map<string, Handler>;
  for (const [pattern, handler] of handlers) {
    const receive = receivers.get(handler);
    // A proxy, since Nest keeps a handler's options and its siblings as properties of it.
    const apply = (_: Handler, self: unknown, args: unknown[]): unknown => {
      const run = (): unknown => handler.apply(self, args);
      const scope = patches.tryStep(() => {
        const opened = open(args, handler);
        if (receive) opened.delivery = receive(opened, args);
        return opened;
      });
      return scope ? scope.handle(run) : run();
    };
    handlers.set(pattern, new Proxy(handler, { apply }));
  }
}
