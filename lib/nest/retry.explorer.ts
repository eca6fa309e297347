import { Inject, Injectable, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Module } from '@nestjs/core/injector/module.js';
import { Binding, ownBinding, runningApps } from './binding.js';
import { discover } from './discovery.js';
import { RETRYABLE, type RetryableMethod } from './retryable-method.js';
import { APP_BINDING, FEATURE_BINDING } from './tokens.js';

/** Checks every decorated method at start-up, and binds the objects that injection misses. */
@Injectable()
export class RetryExplorer implements OnModuleInit, OnApplicationShutdown {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
  ) {}

  onModuleInit(): void {
    try {
      this.bindAll();
    } catch (error) {
      runningApps.delete(this.app);
      throw error;
    }
  }

  onApplicationShutdown(): void {
    runningApps.delete(this.app);
  }

  private bindAll(): void {
    for (const { module, subject, declarations } of discover<RetryableMethod>(
      this.modules,
      RETRYABLE,
    )) {
      const own = ownBinding(subject);
      const binding = own?.runtime === this.app.runtime ? own : this.bindingFor(module);
      if (binding !== own && !Object.hasOwn(subject, 'constructor')) {
        Reflect.defineProperty(subject, FEATURE_BINDING, { value: binding, configurable: true });
      }
      for (const method of declarations) method.planFor(binding, subject);
    }
  }

  private bindingFor(module: Module): Binding {
    const feature = [...module.imports].find((imported) => imported.providers.has(FEATURE_BINDING));
    return (feature?.providers.get(FEATURE_BINDING)?.instance as Binding | undefined) ?? this.app;
  }
}
