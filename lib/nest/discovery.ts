import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import { declarationsOf } from './decorated-method.js';

export interface Discovered<T> {
  module: Module;
  wrapper: InstanceWrapper;
  /** The instance, or its class's prototype where there is no single one. */
  subject: object;
  declarations: T[];
}

/** Every provider, controller, enhancer and middleware. */
export function* wrappersOf(modules: ModulesContainer): Iterable<[Module, InstanceWrapper]> {
  for (const module of modules.values()) {
    const { providers, controllers, injectables, middlewares } = module;
    for (const wrappers of [providers, controllers, injectables, middlewares]) {
      for (const wrapper of wrappers.values()) if (!wrapper.isAlias) yield [module, wrapper];
    }
  }
}

/** Those whose class declares something under `kind`. */
export function* discover<T>(modules: ModulesContainer, kind: symbol): Iterable<Discovered<T>> {
  for (const [module, wrapper] of wrappersOf(modules)) {
    const subject = subjectOf(wrapper);
    const declarations = subject ? declarationsOf<T>(subject, kind) : [];
    if (subject && declarations.length > 0) yield { module, wrapper, subject, declarations };
  }
}

function subjectOf({ instance, metatype, inject }: InstanceWrapper): object | undefined {
  if (typeof instance === 'object' && instance !== null) return instance as object;
  return inject ? undefined : (metatype?.prototype as object | undefined);
}
