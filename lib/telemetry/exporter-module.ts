import type { DynamicModule, OnApplicationShutdown, Provider, Type } from '@nestjs/common';
import { asyncProviders, type AsyncOptions } from '../nest/async-options.js';
import type { Binding } from '../nest/binding.js';
import { APP_BINDING } from '../nest/tokens.js';
import { RetryConfigError } from '../settings/setting.js';

const OPTIONS = Symbol('exporter options');
const EXPORT = Symbol('export');

/** A module that exports its app's metrics from start-up until shutdown. `start` returns how to stop. */
export function exporterModule<Options, Key extends string>(
  module: Type,
  options: AsyncOptions<Options, Record<Key, () => Options | Promise<Options>>>,
  factoryMethod: Key,
  start: (app: Binding, options: unknown) => Promise<() => void>,
): DynamicModule {
  const running: Provider = {
    provide: EXPORT,
    inject: [OPTIONS, { token: APP_BINDING, optional: true }],
    async useFactory(given: unknown, app?: Binding): Promise<OnApplicationShutdown> {
      if (app) return { onApplicationShutdown: await start(app, given) };
      throw new RetryConfigError(`${module.name} needs RetryModule.forRoot(). Import that too.`);
    },
  };
  const owner = `${module.name}.forRootAsync`;
  return {
    module,
    imports: options.imports,
    providers: [
      ...asyncProviders(owner, OPTIONS, options, factoryMethod, (given) => given),
      running,
    ],
  };
}
