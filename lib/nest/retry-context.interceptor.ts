import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  Injectable,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { Observable } from 'rxjs';
import { storage, type Scope } from '../context/scope.js';
import { openRequest, scopeOf } from '../instrument/http-server/http-request.js';
import { bindingOf, injectBinding } from './binding.js';

/** Fastify keeps Node's request and response in `raw`. */
type Wrapped<T> = T & { raw?: T };

/**
 * Carries the flag and the deadline in and out of a request. `RetryModule.forRoot` binds it
 * to every HTTP route. Binding it again, or without the module, is safe.
 */
@Injectable()
export class RetryContextInterceptor implements NestInterceptor {
  /** The server has usually opened the scope, but callback-style middleware can lose it or swap it. */
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const [request, response] =
      context.getArgs<[Wrapped<IncomingMessage>, Wrapped<ServerResponse>?]>();
    // Nest also says 'http' of another package's handlers, unless that package names a type.
    if (context.getType() !== 'http' || !response) return next.handle();
    const raw = response.raw ?? response;
    let scope = scopeOf(raw);
    if (!scope && !raw.headersSent)
      scope = openRequest(bindingOf(this).runtime, response.raw ? request.raw! : request, raw);
    return !scope || isRunningIn(scope) ? next.handle() : handleIn(scope, next);
  }
}

injectBinding(RetryContextInterceptor.prototype);

function isRunningIn(scope: Scope): boolean {
  let running = storage.getStore();
  while (running && running !== scope) running = running.parent;
  return running === scope;
}

function handleIn(scope: Scope, next: CallHandler): Observable<unknown> {
  return new Observable((subscriber) =>
    storage.run(scope, () => next.handle().subscribe(subscriber)),
  );
}
