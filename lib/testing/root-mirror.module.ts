import { Global, Inject, Module } from '@nestjs/common';
import type { DynamicModule, FactoryProvider, InjectionToken, Type } from '@nestjs/common';
import { HttpAdapterHost, LazyModuleLoader, ModuleRef, ModulesContainer } from '@nestjs/core';
import type { Module as ModuleNode } from '@nestjs/core/injector/module.js';
import { RetryModule } from '../nest/retry.module.js';
import { ShutdownModule } from '../nest/shutdown.module.js';
import { APP_BINDING, RETRY_SETTINGS } from '../nest/tokens.js';

/** Gives any provider of the `RetryModule.forRoot` under test. */
export type FromRoot = <T>(token: InjectionToken<T>) => Promise<T>;
export const FROM_ROOT = Symbol('from root');

const EXPORTS = defaultRoot().exports as InjectionToken[];
const FROM_NEST = [ModulesContainer, LazyModuleLoader, HttpAdapterHost];

/**
 * Whether the tested modules import `RetryModule.forRoot` is known only once Nest has scanned them
 * all. So this always offers what `forRoot` exports: the app's own instances, or else those of a
 * default `forRoot` that it loads itself.
 */
@Global()
@Module({
  providers: [
    { provide: FROM_ROOT, inject: FROM_NEST, useFactory: reachRoot },
    ...EXPORTS.map((token) => ({
      provide: token,
      inject: [FROM_ROOT],
      useFactory: (fromRoot: FromRoot) => fromRoot(token),
    })),
  ],
  exports: [...EXPORTS, FROM_ROOT],
})
export class RootMirrorModule {}

function reachRoot(modules: ModulesContainer, loader: LazyModuleLoader, host: unknown): FromRoot {
  const findRoot = (): ModuleNode | undefined =>
    [...modules.values()].find(({ providers }) => providers.has(RETRY_SETTINGS));
  if (findRoot()) return (token) => resolveIn(findRoot()!, token);

  // The modules that are being loaded ask this one for the binding, so it cannot wait for them.
  const root = defaultRoot();
  const providers = root.providers as FactoryProvider[];
  const app = providers.find(({ provide }) => provide === APP_BINDING)!.useFactory({}) as never;
  // Nest 10.0 shows a lazy module no global ones, so what it needs of them is handed over.
  const given = [
    { provide: APP_BINDING, useFactory: () => app },
    { provide: ModulesContainer, useFactory: () => modules },
    { provide: HttpAdapterHost, useFactory: () => host },
  ];
  root.providers = [...providers, ...given];
  root.imports = [{ module: ShutdownModule, providers: given }];
  const loaded = loader.load(() => root, { logger: false });
  return async (token) =>
    token === APP_BINDING ? app : loaded.then(() => resolveIn(findRoot()!, token));
}

/** The global module that `forRoot` imports. */
function defaultRoot(): DynamicModule {
  return RetryModule.forRoot().imports![0] as DynamicModule;
}

/** Unlike `ModuleRef.get`, this waits for a provider that is yet to be made. */
async function resolveIn<T>(module: ModuleNode, token: InjectionToken<T>): Promise<T> {
  const moduleRef = module.providers.get(ModuleRef)!.instance as ModuleRef;
  // The module may come from the other build, whose classes are other tokens.
  if (!module.providers.has(token)) return moduleRef.create(token as Type<T>);
  class Probe {
    constructor(@Inject(token) readonly instance: unknown) {}
  }
  return (await moduleRef.create(Probe)).instance as T;
}
