import type { ModulesContainer } from '@nestjs/core';
import { isMessageHandler, takesContext } from '../instrument/consumers/decorated-handlers.js';
import { bindingOf, type Binding } from '../nest/binding.js';
import { ownerOf } from '../nest/decorated-method.js';
import { discover } from '../nest/discovery.js';
import { RetryConfigError } from '../settings/setting.js';
import { DEFERRED, type DeferredMethod } from './deferred-method.js';
import type { Handler } from './run-job.js';

/** An app's `@Deferred` methods. Throws if a worker could not tell what a stored name stands for. */
export class Handlers {
  private readonly byName = new Map<string, Handler>();
  private readonly byInstance = new Map<object, Map<DeferredMethod, Handler>>();

  constructor(modules: ModulesContainer) {
    for (const { wrapper, subject, declarations } of discover<DeferredMethod>(modules, DEFERRED)) {
      if (wrapper.isTransient || !wrapper.isDependencyTreeStatic()) {
        throw new RetryConfigError(
          `${declarations[0].site.nameIn(ownerOf(subject))}: @Deferred needs a singleton, since a worker runs it with no request, but this class is transient, request-scoped or depends on a request-scoped provider. Move the method to a singleton, and pass what it needs as arguments.`,
        );
      }
      if (!this.byInstance.has(subject)) this.add(subject, declarations, bindingOf(subject));
    }
  }

  named(name: string): Handler | undefined {
    return this.byName.get(name);
  }

  of(instance: object, method: DeferredMethod): Handler | undefined {
    return this.byInstance.get(instance)?.get(method);
  }

  private add(instance: object, methods: DeferredMethod[], binding: Binding): void {
    const handlers = new Map<DeferredMethod, Handler>();
    this.byInstance.set(instance, handlers);
    for (const method of methods) {
      if (isMessageHandler(method.site) && takesContext(method.site)) {
        method.site.refuse(
          'is on a handler that takes @Ctx(), which cannot be stored in a job. Remove that parameter: the message is acked once its job is stored.',
        );
      }
      const name = storedName(instance, method, methods);
      const plan = method.planFor(binding, instance);
      const namesake = this.byName.get(name);
      if (namesake) {
        throw new RetryConfigError(
          `${namesake.plan.name} and ${plan.name} would both store jobs as '${name}'. Give one a name of its own with @Deferred({ name }), or, if they are one class, provide it in one module only.`,
        );
      }
      const handler = { name, plan, instance, method: method.site.method };
      this.byName.set(name, handler);
      handlers.set(method, handler);
    }
  }
}

/** Nest is still making providers, perhaps this very one, so only its class can be checked. */
export function nameDuringBoot(
  modules: ModulesContainer,
  instance: object | undefined,
  method: DeferredMethod,
): string | undefined {
  for (const { subject, declarations } of discover<DeferredMethod>(modules, DEFERRED)) {
    if (instance && ownerOf(subject) === ownerOf(instance))
      return storedName(subject, method, declarations);
  }
  return undefined;
}

/** A method that a subclass defers again can still be reached, by `super`. */
function storedName(
  instance: object,
  { name, site }: DeferredMethod,
  all: DeferredMethod[],
): string {
  if (name !== undefined) return name;
  const owner = ownerOf(instance);
  const overridden = all.findLast((each) => each.site.key === site.key)!.site !== site;
  return overridden ? `${owner.name}.${site.nameIn()}` : site.nameIn(owner);
}
