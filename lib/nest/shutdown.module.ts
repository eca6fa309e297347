import * as nest from '@nestjs/common';
import { Inject, Module, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Binding } from './binding.js';
import { APP_BINDING } from './tokens.js';

/**
 * Nest 10 destroys the modules farthest from the root first, and later versions the nearest. Nest
 * exports no version, but `IntrinsicException` came with that change.
 */
const FIRST_DESTROYED = 'IntrinsicException' in nest ? -1 : Number.MAX_VALUE;

/** Nest has no hook before `onModuleDestroy`, but it destroys modules in order of their distance. */
export function destroyFirst(modules: ModulesContainer, type: object): void {
  setDistance(modules, type, FIRST_DESTROYED);
}

export function setDistance(modules: ModulesContainer, type: object, distance: number): void {
  for (const module of modules.values()) {
    if (module.metatype === type) module.distance = distance;
  }
}

/** Ends the app's waits before any other shutdown hook runs, since one may await a waiting call. */
@Module({})
export class ShutdownModule implements OnModuleDestroy {
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    destroyFirst(modules, ShutdownModule);
  }

  onModuleDestroy(): void {
    this.app.runtime.close();
  }
}
