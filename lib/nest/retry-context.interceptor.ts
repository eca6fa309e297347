import {
  Injectable,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { Observable } from 'rxjs';
import { storage } from '../context/scope.js';
import { scopeToEnter } from '../instrument/http-server/route-scope.js';
import { bindingOf, injectBinding } from './binding.js';

/**
 * Carries the flag and the deadline in and out of the HTTP routes that it is bound to.
 * `RetryModule.forRoot` does the same for every route, at less cost. Having both is safe, but keep it
 * off `@Sse` routes: any interceptor can make them answer 200 before their handler has refused.
 */
@Injectable()
export class RetryContextInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const [request, response] = context.getArgs<[object, object?]>();
    const scope =
      context.getType() === 'http' && scopeToEnter(bindingOf(this).runtime, request, response);
    if (!scope) return next.handle();
    return new Observable((subscriber) =>
      storage.run(scope, () => next.handle().subscribe(subscriber)),
    );
  }
}

injectBinding(RetryContextInterceptor.prototype);
