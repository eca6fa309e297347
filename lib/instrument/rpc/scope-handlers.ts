import { receivers } from '../consumers/consumers.js';
import { handlersOf, type Handler } from '../consumers/decorated-handlers.js';
import type { Patches } from '../patch.js';
import type { MessageScope } from './message-scope.js';

/** Gives each run of the server's handlers the scope that `open` makes for it. */
export function scopeHandlers(
  server: object,
  patches: Patches,
  open: (args: unknown[], handler: Handler) => MessageScope,
): void {
  const handlers = handlersOf(server);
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
