import * as nest from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Instrument } from '../instrument.js';

/**
 * Nest 10 destroys the modules farthest from the root first, and later versions the nearest. Nest
 * exports no version, but `IntrinsicException` came with that change.
 */
const FIRST_DESTROYED = 'IntrinsicException' in nest ? -1 : Number.MAX_VALUE;

/** Nest has no hook before `onModuleDestroy`, but it destroys modules in order of their distance. */
export function destroyFirst(modules: ModulesContainer, type: object): boolean {
  return setDistance(modules, type, FIRST_DESTROYED);
}

/** False if Nest keeps no distance. */
export function setDistance(modules: ModulesContainer, type: object, distance: number): boolean {
  const found = [...modules.values()].filter((each) => each.metatype === type);
  return found.every((each) => 'distance' in each && Reflect.set(each, 'distance', distance));
}

export const moduleOrder: Instrument<{ modules: ModulesContainer; first: object }> = {
  name: 'Nest module order',
  kind: 'app',
  lost: 'A shutdown hook that awaits a waiting call may hold up the shutdown.',
  install(_, { modules, first }) {
    if (!destroyFirst(modules, first)) throw new Error("a module's distance cannot be set");
  },
};
