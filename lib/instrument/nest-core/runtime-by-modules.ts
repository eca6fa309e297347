import type { Runtime } from '../../context/runtime.js';
import { shared } from '../../settings/shared.js';

/** Tells whose a microservice is, by its `ModulesContainer`. */
export const runtimeByModules = shared('runtime-by-modules', () => new WeakMap<object, Runtime>());
