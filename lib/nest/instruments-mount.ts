import type {
  OnApplicationBootstrap,
  OnApplicationShutdown,
  OnModuleInit,
  Provider,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { routedApps } from '../instrument/nest-core/routes.js';
import { runtimeByModules } from '../instrument/nest-core/runtime-by-modules.js';
import { prisma } from '../instrument/prisma/prisma.js';
import {
  install,
  instrumentLoaded,
  loadAndInstrument,
  releaseInstruments,
  reportUnwatched,
} from '../instrument/registry.js';
import { settingsOf } from '../wire/options.js';
import type { Binding } from './binding.js';
import { wrappersOf } from './discovery.js';
import { APP_BINDING } from './tokens.js';

type Hooks = OnModuleInit & OnApplicationBootstrap & OnApplicationShutdown;

/** Keeps other packages instrumented for as long as the app runs. */
export const instrumentsMount: Provider = {
  provide: Symbol('instruments'),
  inject: [APP_BINDING, ModulesContainer],
  async useFactory({ runtime }: Binding, modules: ModulesContainer): Promise<Hooks> {
    runtimeByModules.set(modules, runtime);
    if (settingsOf(runtime).mount === 'interceptor') routedApps.set(modules, runtime);
    await loadAndInstrument(runtime);
    return {
      onModuleInit(): void {
        const providers = Array.from(wrappersOf(modules), ([, each]): unknown => each.instance);
        if (settingsOf(runtime).instrument) install(runtime, prisma, providers);
      },
      onApplicationBootstrap: () => {
        // A module may have loaded a client, or set a dispatcher of its own, while the app started.
        instrumentLoaded(runtime);
        reportUnwatched(runtime);
      },
      // The last of Nest's hooks: the server has closed, and its requests have drained.
      onApplicationShutdown: () => releaseInstruments(runtime),
    };
  },
};
