import type { IncomingMessage, ServerResponse } from 'node:http';
import type { RequestScope } from '../../context/request-scope.js';
import type { Runtime } from '../../context/runtime.js';
import { storage } from '../../context/scope.js';
import { openRequest, scopeOf } from './http-request.js';

/** Fastify keeps Node's request and response in `raw`. */
type Wrapped<T> = T & { raw?: T };

/**
 * The scope of a route's request, unless the running code is in it already. The server has usually
 * opened it, but callback-style middleware can lose it or swap it for another request's.
 */
export function scopeToEnter(
  runtime: Runtime,
  request: object,
  response: object | undefined,
): RequestScope | undefined {
  // Nest also says 'http' of another package's handlers, unless that package names a type.
  if (!response) return undefined;
  const { raw } = response as Wrapped<ServerResponse>;
  const nodeResponse = raw ?? (response as ServerResponse);
  const scope = scopeOf(nodeResponse);
  if (scope) return isRunningIn(scope) ? undefined : scope;
  if (nodeResponse.headersSent) return undefined;
  const nodeRequest = raw ? (request as Wrapped<IncomingMessage>).raw : request;
  return openRequest(runtime, nodeRequest as IncomingMessage, nodeResponse);
}

function isRunningIn(scope: RequestScope): boolean {
  let running = storage.getStore();
  while (running && running !== scope) running = running.parent;
  return running === scope;
}
