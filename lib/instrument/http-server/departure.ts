import type { IncomingMessage, ServerResponse } from 'node:http';
import type { RequestScope } from '../../context/request-scope.js';
import { endEventually } from '../abandoned.js';
import { wrapOwn } from '../patch.js';

/** Tells the scope if the client goes before it has its answer. */
export function watchClient(
  scope: RequestScope,
  request: IncomingMessage,
  response: ServerResponse,
): void {
  const onClose = (): void => {
    if (scope.ended) return;
    endWithHandler(scope, response);
    // Any other method may write, and is better finished than left halfway.
    if (request.method === 'GET' || request.method === 'HEAD') scope.disconnect();
  };
  if (response.destroyed) return onClose();
  if (response.socket) return void response.on('close', onClose);

  // A pipelined response hears nothing of the connection until its turn comes.
  const waiting = queuedOn(request);
  waiting?.add(onClose);
  response.once('socket', () => waiting?.delete(onClose));
  response.on('close', onClose);
}

const queues = new WeakMap<object, Set<() => void>>();

/** One listener for each connection, however many requests are queued on it. */
function queuedOn({ socket }: IncomingMessage): Set<() => void> | undefined {
  // A serverless adapter's socket is a plain object.
  if (typeof socket?.once !== 'function') return undefined;
  const known = queues.get(socket);
  if (known) return known;
  const waiting = new Set<() => void>();
  queues.set(socket, waiting);
  socket.once('close', () => waiting.forEach((onClose) => onClose()));
  return waiting;
}

/**
 * Node writes no headers to a closed response. A scope that stayed open for that reason would bind
 * the timers and pools that began inside it for good.
 */
function endWithHandler(scope: RequestScope, response: ServerResponse): void {
  const finish = endEventually(scope);
  response.once('pipe', finish);
  for (const name of ['write', 'end']) {
    wrapOwn(response, name, (original, _, args) => {
      finish();
      return original.apply(response, args);
    });
  }
}
