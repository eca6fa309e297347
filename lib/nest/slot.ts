import type { Provider } from '@nestjs/common';
import {
  PARAMTYPES_METADATA,
  PROPERTY_DEPS_METADATA,
  SELF_DECLARED_DEPS_METADATA,
} from '@nestjs/common/constants.js';
import { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { HOLDER, type Binding, type BindingHolder } from './binding.js';
import { APP_SLOT, RETRY_SETTINGS } from './tokens.js';

// Decorated classes wait for the app's options, so that calls made during boot see them. But the
// options may come from a decorated class, such as the client of a secret store, and then each would
// wait for the other. So classes are given a slot, which in that case is filled later.

class Slot implements BindingHolder {
  readonly mark: typeof HOLDER = HOLDER;
  binding: Binding | undefined = undefined;
  fill!: (binding: Binding) => void;
  readonly filled = new Promise<void>((resolve) => {
    this.fill = (binding) => {
      this.binding = binding;
      resolve();
    };
  });
}

/** Supplies, under `slotToken`, a slot that holds what `bindingToken` supplies. */
export function slotProviders(slotToken: symbol, bindingToken: symbol): Provider[] {
  return [
    Slot,
    {
      provide: Symbol('filled slot'),
      inject: [Slot, bindingToken],
      useFactory: (slot: Slot, binding: Binding) => slot.fill(binding),
    },
    {
      provide: slotToken,
      inject: [Slot, ModulesContainer],
      useFactory: async (slot: Slot, modules: ModulesContainer) => {
        if (!optionsNeedDecoratedClass(modules)) await slot.filled;
        return slot;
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
  return needed.has(APP_SLOT);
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
