import type { Declaration } from '../protection/dependency.js';
import type { Setting } from '../settings/setting.js';
import { shared } from '../settings/shared.js';
import { mergeLayers, type Layer } from './policy-book.js';
import type { Policy } from './policy.js';

const revisions = shared('revisions', () => ({ latest: 0 }));

/** The merged policy, as a user of its dependency. Throws if it makes no sense. */
export function declarationOf(
  layers: readonly Layer[],
  setting: Setting,
  lasting: boolean = true,
): Declaration & { settings: Policy } {
  const written = <K extends keyof Policy>(key: K): Policy[K] | undefined =>
    layers.findLast(({ values }) => key in values)?.values[key];
  return {
    settings: mergeLayers(layers, setting),
    setting,
    user: `${lasting} ${setting.owner} ${layers.map(({ source }) => source).join()}`,
    revision: ++revisions.latest,
    lasting,
    written,
    uses(name) {
      const names = fixedNames({ dependency: written('dependency') }, undefined);
      return names.length === 0 || names.includes(name);
    },
    hasTimeout: () => (written('attemptTimeout') ?? Infinity) < Infinity,
  };
}

/** The dependencies of a policy, unless they depend on a call's arguments. */
export function fixedNames(
  { dependency }: Pick<Policy, 'dependency'>,
  method: string | undefined,
): string[] {
  return typeof dependency === 'function' ? [] : [dependency ?? method ?? []].flat();
}
