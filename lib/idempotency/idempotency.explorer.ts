import { Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { ownerOf, type Owner } from '../nest/decorated-method.js';
import { discover } from '../nest/discovery.js';
import { RetryConfigError } from '../settings/setting.js';
import { addSendHook } from '../instrument/http-server/platform-response.js';
import { makeInnermost, requireRoute } from './http/route-metadata.js';
import { IDEMPOTENT, type IdempotentMethod } from './idempotent-method.js';
import { RECORD_KEEPER, type RecordKeeper } from './record-keeper.js';

/** Checks every `@Idempotent` method at start-up, and binds the objects that injection misses. */
@Injectable()
export class IdempotencyExplorer implements OnModuleInit {
  private hasRoutes = false;

  constructor(
    @Inject(RECORD_KEEPER) private readonly keeper: RecordKeeper,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {
    if ([...modules.values()].filter(({ providers }) => providers.has(RECORD_KEEPER)).length > 1) {
      throw new RetryConfigError(
        'IdempotencyModule.forRoot is imported more than once. Keep one: it is global.',
      );
    }
    // Nest has read the routes' interceptors by the time of any lifecycle hook.
    for (const { declarations } of discover<IdempotentMethod>(modules, IDEMPOTENT)) {
      for (const route of declarations.filter(({ options }) => !options.key)) {
        requireRoute(route);
        makeInnermost(route);
        this.hasRoutes = true;
      }
    }
  }

  async onModuleInit(): Promise<void> {
    let joining: IdempotentMethod | undefined;
    const names = new Map<string, { method: IdempotentMethod; owner: Owner }>();
    for (const { subject, declarations } of discover<IdempotentMethod>(this.modules, IDEMPOTENT)) {
      if (!Object.hasOwn(subject, 'constructor')) {
        Reflect.defineProperty(subject, RECORD_KEEPER, { value: this.keeper, configurable: true });
      }
      const owner = ownerOf(subject);
      for (const method of declarations.filter((each) => !isOverriddenRoute(each, subject))) {
        const name = method.nameFor(subject);
        const first = names.get(name) ?? { method, owner };
        if (first.method !== method || first.owner !== owner) {
          // An override and the method that it hides differ only in where they were written.
          const [one, other] = first.owner === owner ? [] : [first.owner, owner];
          throw new RetryConfigError(
            `${first.method.site.nameIn(one)} and ${method.site.nameIn(other)} would both store ` +
              `under the name '${name}'. Give each its own: @Idempotent({ name }).`,
          );
        }
        names.set(name, first);
        if (method.options.transactional) joining ??= method;
      }
    }
    const { httpAdapter } = this.adapterHost;
    if (this.hasRoutes && httpAdapter?.getType() === 'fastify')
      addSendHook(httpAdapter.getInstance());
    // Now, as the store may share a pool whose every connection will be in a waiting transaction.
    if (joining) await this.keeper.prepareToJoin(joining).catch(() => {});
  }
}

function isOverriddenRoute(method: IdempotentMethod, subject: object): boolean {
  const { options, site } = method;
  return (
    !options.key &&
    Reflect.getMetadata(IDEMPOTENT, Reflect.get(subject, site.key) as object) !== method
  );
}
