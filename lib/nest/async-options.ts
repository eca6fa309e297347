import type {
  FactoryProvider,
  InjectionToken,
  ModuleMetadata,
  Provider,
  Type,
} from '@nestjs/common';
import { Setting } from '../settings/setting.js';

/** Options that other providers supply. Give one of `useFactory`, `useClass` and `useExisting`. */
export interface AsyncOptions<Options, Factory> extends Pick<ModuleMetadata, 'imports'> {
  useFactory?: (...dependencies: never[]) => Options | Promise<Options>;
  inject?: FactoryProvider['inject'];
  useClass?: Type<Factory>;
  useExisting?: InjectionToken<Factory>;
}

/** Providers that supply, under `token`, what `read` makes of the options. */
export function asyncProviders<Options, Key extends string>(
  owner: string,
  token: symbol,
  options: AsyncOptions<Options, Record<Key, () => Options | Promise<Options>>>,
  factoryMethod: Key,
  read: (options: unknown) => unknown,
): Provider[] {
  const { useFactory, useClass, useExisting, inject = [] } = options;
  if ([useFactory, useClass, useExisting].filter(Boolean).length !== 1) {
    new Setting(owner).reject(options, 'Give exactly one of useFactory, useClass and useExisting.');
  }
  const create =
    useFactory ?? ((factory: Record<Key, () => unknown>): unknown => factory[factoryMethod]());
  const provider: Provider = {
    provide: token,
    inject: useFactory ? inject : [(useClass ?? useExisting)!],
    useFactory: async (...dependencies: unknown[]) =>
      read(await Reflect.apply(create, undefined, dependencies)),
  };
  return useClass ? [useClass, provider] : [provider];
}
