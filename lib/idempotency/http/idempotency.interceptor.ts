import {
  Inject,
  Injectable,
  Optional,
  SetMetadata,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Observable } from 'rxjs';
import { bindingOf, injectBinding } from '../../nest/binding.js';
import { discover } from '../../nest/discovery.js';
import { RetryConfigError, Setting } from '../../settings/setting.js';
import { IdempotencyError } from '../idempotency.error.js';
import { readIdentifier } from '../idempotency.options.js';
import { IDEMPOTENT, type IdempotentMethod } from '../idempotent-method.js';
import { RECORD_KEEPER, type RecordKeeper, type Use } from '../record-keeper.js';
import { readKeyHeader } from './key-header.js';
import { PlatformResponse } from '../../instrument/http-server/platform-response.js';
import { inputOf, type HttpRequest } from './request-input.js';
import { RouteCall } from './route-call.js';

const KEY_HEADER = 'idempotency-key';
const SCOPE = new Setting('IdempotencyModule', 'scope(request)');

/** Runs after guards and before pipes, since a pipe may refuse what the first request created. */
@Injectable()
@SetMetadata(IDEMPOTENT, true)
export class IdempotencyInterceptor implements NestInterceptor {
  private readonly keeper: RecordKeeper;

  constructor(
    @Optional() @Inject(RECORD_KEEPER) keeper: unknown,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    if (!keeper) {
      const route = [...discover<IdempotentMethod>(modules, IDEMPOTENT)]
        .flatMap(({ declarations }) => declarations)
        .find(({ options }) => !options.key);
      throw new RetryConfigError(
        `${route?.site.nameIn() ?? 'A route'} has @Idempotent, but the app has no store. Import IdempotencyModule.forRoot({ store, scope }).`,
      );
    }
    this.keeper = keeper as RecordKeeper;
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const method = Reflect.getMetadata(IDEMPOTENT, context.getHandler()) as IdempotentMethod;
    if (context.getType() !== 'http')
      method.refuse('was not called over HTTP. Add the option key.');
    const request = context.getArgByIndex<HttpRequest>(0);
    if (method.options.required === false && request.headers[KEY_HEADER] === undefined)
      return next.handle();

    const response = new PlatformResponse(context.getArgByIndex(1));
    return new Observable((listener) => {
      this.callFor(context, method, response)
        .then((call) => call.answer(inputOf(request), next, listener))
        .then(
          (value) => {
            listener.next(value);
            listener.complete();
          },
          (error: unknown) => {
            if (error instanceof IdempotencyError && !response.hasBegun()) {
              for (const [name, value] of Object.entries(error.headers))
                response.setHeader(name, value);
            }
            listener.error(error);
          },
        );
    });
  }

  private async callFor(
    context: ExecutionContext,
    method: IdempotentMethod,
    response: PlatformResponse,
  ): Promise<RouteCall> {
    const request = context.getArgByIndex<HttpRequest & { [IDEMPOTENT]?: RouteCall }>(0);
    const { scope } = this.keeper.settings;
    const use: Use = {
      method,
      name: method.nameFor(context.getClass()),
      key: readKeyHeader(request.headers[KEY_HEADER]),
      scope: scope === 'shared' ? null : readIdentifier(await scope(request), SCOPE),
    };
    return (request[IDEMPOTENT] ??= new RouteCall(
      this.keeper,
      bindingOf(this).runtime,
      use,
      response,
    ));
  }
}

injectBinding(IdempotencyInterceptor.prototype);
