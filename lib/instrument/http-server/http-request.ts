import type { IncomingMessage, ServerResponse } from 'node:http';
import { isWrite } from '../../classify/exchange.js';
import { FLAG_HEADER } from '../../classify/headers.js';
import { RequestScope } from '../../context/request-scope.js';
import { storage } from '../../context/scope.js';
import type { Runtime } from '../../context/runtime.js';
import { readCallerLimits } from '../../wire/request-headers.js';
import { limitsOf } from '../../wire/trust.js';
import { watchClient } from './departure.js';
import { isStillArriving, whenReceived } from './receipt.js';

// The scope is opened in the framework, not on the Node server: injected and serverless requests
// have no server, and Fastify starts a second one for 'localhost'.

export type HttpServer<App> = { app: App; runtime: Runtime };

const SCOPE: unique symbol = Symbol.for('nestjs-retryable.request');

type ScopedResponse = ServerResponse & { [SCOPE]?: RequestScope };
type WriteHead = (this: ServerResponse, status: number, ...rest: unknown[]) => ServerResponse;

export function scopeOf(response: ScopedResponse): RequestScope | undefined {
  return response[SCOPE];
}

/** Runs `next`, the framework's handling of a request, in the scope that it has been given. */
export function runIn<T>(scope: RequestScope | undefined, next: () => T): T {
  return scope ? storage.run(scope, next) : next();
}

/**
 * Opens the scope of an HTTP request, which lasts until the response's headers are written. An
 * upgrade gets none: it is answered on the socket, so its scope would bind the whole connection.
 */
export function openRequest(
  runtime: Runtime,
  request: IncomingMessage & { upgrade?: boolean },
  response: ScopedResponse,
): RequestScope | undefined {
  if (request.upgrade || typeof response.writeHead !== 'function') return undefined;
  const { headers } = request;
  const asked = readCallerLimits(headers, isStillArriving(request));
  const limits = limitsOf(runtime, headers, () => request.socket?.remoteAddress, asked);
  const scope = new RequestScope(runtime, limits);
  if (limits.afterReceiptMs !== undefined) whenReceived(request, () => scope.received());
  response[SCOPE] = scope;
  endWithHeaders(scope, response);
  watchClient(scope, request, response);
  return scope;
}

/** Every way of answering goes through `writeHead`, and only there is the status final. */
function endWithHeaders(scope: RequestScope, response: ServerResponse): void {
  const own = Object.hasOwn(response, 'writeHead') ? Reflect.get(response, 'writeHead') : undefined;
  const writeHead: WriteHead = function (...args) {
    const [status] = args;
    const flagged = status >= 400 && scope.forbidsRetry(status >= 500 && isWrite(this.req.method!));
    if (flagged && !this.headersSent) forbidRetry(scope, this, status);
    // Looked up now, because Express changes the prototype after the scope has been opened.
    const original = (own ?? Object.getPrototypeOf(this).writeHead) as WriteHead;
    const result = original.apply(this, args);
    scope.end();
    return result;
  };
  response.writeHead = writeHead;
}

function forbidRetry(scope: RequestScope, response: ServerResponse, status: number): void {
  const { retryAfterMs } = scope;
  response.setHeader(FLAG_HEADER, 'true');
  if (status !== 503 || retryAfterMs === undefined || response.hasHeader('retry-after')) return;
  response.setHeader('retry-after', String(Math.max(1, Math.ceil(retryAfterMs / 1000))));
}
