import type { OnApplicationShutdown, OnModuleDestroy, Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Runtime } from '../context/runtime.js';
import { isMessageHandler } from '../instrument/consumers/decorated-handlers.js';
import { loadMicroservices } from '../instrument/microservices/load.js';
import { microserviceServers } from '../instrument/microservices/servers.js';
import { runtimeByModules } from '../instrument/nest-core/runtime-by-modules.js';
import { install, releaseInstruments } from '../instrument/registry.js';
import { discover } from '../nest/discovery.js';
import { APP_BINDING } from '../nest/tokens.js';
import { IDEMPOTENT, type IdempotentMethod } from './idempotent-method.js';

type Hooks = OnModuleDestroy & OnApplicationShutdown;

/** In an app with no `RetryModule`, nothing else would see to it that a duplicate is acked. */
export const consumersMount: Provider = {
  provide: Symbol('consumers'),
  inject: [ModulesContainer],
  async useFactory(modules: ModulesContainer): Promise<Hooks | undefined> {
    if ([...modules.values()].some(({ providers }) => providers.has(APP_BINDING))) return undefined;
    const methods = [...discover<IdempotentMethod>(modules, IDEMPOTENT)].flatMap(
      ({ declarations }) => declarations,
    );
    const nest = methods.some(({ site }) => isMessageHandler(site)) && (await loadMicroservices());
    if (!nest) return undefined;
    const runtime = new Runtime();
    runtimeByModules.set(modules, runtime);
    install(runtime, microserviceServers, nest);
    return {
      onModuleDestroy: () => runtime.close(),
      onApplicationShutdown: () => releaseInstruments(runtime),
    };
  },
};
