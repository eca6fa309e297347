import type { Provider } from '@nestjs/common';
import {
  PARAMTYPES_METADATA,
  PROPERTY_DEPS_METADATA,
  SELF_DECLARED_DEPS_METADATA,
} from '@nestjs/common/constants.js';
import { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { BINDING_REF, type Binding, type BindingRef } from './binding.js';
import { APP_REF, RETRY_SETTINGS } from './tokens.js';

// Decorated classes wait for the app's options, so that calls made during boot see them. But the
// options may come from a decorated class, such as the client of a secret store, and then each would
// wait for the other. So classes are given a reference, which in that case is filled later.

class PendingRef implements BindingRef {
  readonly mark: typeof BINDING_REF = BINDING_REF;
  binding: Binding | undefined = undefined;
  announce!: () => void;
  readonly filled = new Promise<void>((resolve) => (this.announce = resolve));
}

/** Supplies, under `refToken`, a reference to what `bindingToken` supplies. */
export function bindingRefProviders(refToken: symbol, bindingToken: symbol): Provider[] {
  return [
    PendingRef,
    {
      provide: Symbol('filled binding ref'),
      inject: [PendingRef, bindingToken],
      useFactory: (ref: PendingRef, binding: Binding) => {
        ref.binding = binding;
        ref.announce();
      },
    },
    {
      provide: refToken,
      inject: [PendingRef, ModulesContainer],
      useFactory: async (ref: PendingRef, modules: ModulesContainer) => {
        if (!optionsNeedDecoratedClass(modules)) await ref.filled;
        return ref;
      },
    },
  ];
}

function optionsNeedDecoratedClass(modules: ModulesContainer): boolean {
  const needed = new Set<unknown>([RETRY_SETTINGS]);
  for (const token of needed) {
    for (const module of modules.values()) {
      const wrapper = module.providers.get(token as symbol);
      for (const dependency of wrapper ? dependenciesOf(wrapper) : [])
        needed.add(tokenOf(dependency));
    }
  }
  return needed.has(APP_REF);
}

function dependenciesOf({ inject, metatype }: InstanceWrapper): unknown[] {
  if (inject || !metatype) return inject ?? [];
  const declared = <T>(key: string): T[] => (Reflect.getMetadata(key, metatype) as T[]) ?? [];
  return [
    ...declared(PARAMTYPES_METADATA),
    ...declared<{ param: unknown }>(SELF_DECLARED_DEPS_METADATA).map(({ param }) => param),
    ...declared<{ type: unknown }>(PROPERTY_DEPS_METADATA).map(({ type }) => type),
  ];
}

function tokenOf(dependency: unknown): unknown {
  if (typeof dependency !== 'object' || dependency === null) return dependency;
  const { forwardRef, token } = dependency as { forwardRef?: () => unknown; token?: unknown };
  return forwardRef?.() ?? token;
}
