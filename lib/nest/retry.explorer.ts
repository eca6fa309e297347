import {
  Inject,
  Injectable,
  Scope,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { STATIC_CONTEXT } from '@nestjs/core/injector/constants.js';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import { scopedFactories } from '../instrument/nest-core/scoped-factories.js';
import { install } from '../instrument/registry.js';
import { RetryConfigError } from '../settings/setting.js';
import { bind, ownBinding, runningApps, takesBinding, type Binding } from './binding.js';
import { nearestFirst, ownerOf, type Owner } from './decorated-method.js';
import { discover, wrappersOf } from './discovery.js';
import { declareAlone } from './policy-update.js';
import { RETRYABLE, type RetryableMethod } from './retryable-method.js';
import { APP_BINDING, FEATURE_BINDING, RETRY_SETTINGS } from './tokens.js';

/** Checks every decorated method at start-up, and binds the objects that injection misses. */
@Injectable()
export class RetryExplorer implements OnModuleInit, OnApplicationShutdown {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
  ) {
    app.search = (instance) => this.search(instance) ?? this.searchByClass(instance);
    for (const [module, wrapper] of wrappersOf(modules)) {
      if (wrapper.inject && isScoped(wrapper)) this.bindProductsOf(wrapper, module);
    }
  }

  onModuleInit(): void {
    try {
      this.checkImports();
      this.bindAll();
      this.planAll();
      this.declareOtherDependencies();
    } catch (error) {
      runningApps.delete(this.app);
      throw error;
    }
  }

  onApplicationShutdown(): void {
    runningApps.delete(this.app);
  }

  private checkImports(): void {
    const modules = [...this.modules.values()];
    if (modules.filter(({ providers }) => providers.has(RETRY_SETTINGS)).length > 1) {
      throw new RetryConfigError(
        'RetryModule.forRoot is imported more than once. Keep one, and use RetryModule.forFeature for the policies of a module.',
      );
    }
    const twice = modules.find((module) => featuresOf(module).length > 1);
    if (twice) {
      throw new RetryConfigError(
        `${twice.metatype.name} imports RetryModule.forFeature more than once. Merge the options into one.`,
      );
    }
  }

  private bindAll(): void {
    for (const [module, wrapper] of wrappersOf(this.modules)) {
      for (const instance of instancesOf(wrapper)) {
        if (takesBinding(instance)) bind(instance, this.bindingFor(module));
      }
      // Only now is it known which factories are scoped by way of their dependencies.
      const inheritsScope = !isScoped(wrapper) && !wrapper.isDependencyTreeStatic();
      if (wrapper.inject && inheritsScope) this.bindProductsOf(wrapper, module);
    }
    const hasFeatures = [...this.modules.values()].some((module) => featuresOf(module).length > 0);
    this.app.search = hasFeatures ? this.rememberingSearch() : undefined;
  }

  private rememberingSearch(): Binding['search'] {
    const found = new WeakMap<object, Binding>();
    return (instance) => {
      if (runningApps.size > 1 || !instance) return undefined;
      const key = typeof instance === 'function' ? instance : ownerOf(instance)?.prototype;
      if (!key) return undefined;
      let binding = found.get(key);
      if (!binding) found.set(key, (binding = this.searchByClass(instance) ?? this.app));
      return binding;
    };
  }

  private planAll(): void {
    for (const { module, subject } of discover(this.modules, RETRYABLE)) {
      const binding = ownBinding(subject) ?? this.bindingFor(module);
      // An override goes first, so that it and not the method that it hides gets the plain name.
      for (const method of nearestFirst<RetryableMethod>(subject, RETRYABLE)) {
        method.planFor(binding, subject);
      }
    }
  }

  /** Those of policies that only `execute` uses, so that a conflict shows now. */
  private declareOtherDependencies(): void {
    const { plans, runtime } = this.app;
    const seen = new Set(Array.from(plans.values(), ({ layers }) => layers).flat());
    for (const module of this.modules.values()) {
      for (const layer of this.bindingFor(module).book.policies.values()) {
        if (!seen.has(layer)) declareAlone(layer, runtime);
        seen.add(layer);
      }
    }
  }

  /** For a call made during boot, or after `compile()` without `init()`. */
  private search(instance: unknown): Binding | undefined {
    if (!takesBinding(instance)) return undefined;
    for (const [module, wrapper] of wrappersOf(this.modules)) {
      if (!instancesOf(wrapper).includes(instance)) continue;
      const binding = this.bindingFor(module);
      bind(instance, binding);
      return binding;
    }
    return undefined;
  }

  /** For a static method, and for a call from a constructor, which runs before Nest injects the binding. */
  private searchByClass(instance: unknown): Binding | undefined {
    if (!mayBeDecorated(instance)) return undefined;
    const alone = runningApps.size === 1;
    const fits = (wrapper: InstanceWrapper): boolean => {
      if ((wrapper.metatype as Owner | null) !== ownerOf(instance)) return false;
      if (typeof instance === 'function' || isScoped(wrapper)) return alone;
      return !wrapper.getInstanceByContextId(STATIC_CONTEXT).isResolved;
    };
    const bindings = new Set<Binding>();
    for (const [module, wrapper] of wrappersOf(this.modules)) {
      if (fits(wrapper)) bindings.add(this.bindingFor(module));
    }
    return bindings.size > 1 ? this.app : [...bindings][0];
  }

  private bindProductsOf(provider: InstanceWrapper, module: Module): void {
    const made = (product: unknown): void => {
      if (takesBinding(product)) bind(product, this.bindingFor(module));
    };
    install(this.app.runtime, scopedFactories, { provider, made });
  }

  private bindingFor(module: Module): Binding {
    const [feature] = featuresOf(module);
    return (feature?.providers.get(FEATURE_BINDING)?.instance as Binding | null) ?? this.app;
  }
}

function mayBeDecorated(self: unknown): self is object {
  return typeof self === 'function' || takesBinding(self);
}

function featuresOf(module: Module): Module[] {
  return [...module.imports].filter(({ providers }) => providers.has(FEATURE_BINDING));
}

function isScoped({ scope = Scope.DEFAULT }: InstanceWrapper): boolean {
  return scope !== Scope.DEFAULT;
}

function instancesOf(wrapper: InstanceWrapper): unknown[] {
  const transients = wrapper.getStaticTransientInstances().map((host) => host?.instance as unknown);
  return [wrapper.instance, ...transients];
}
