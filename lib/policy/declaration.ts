import type { Declaration } from '../protection/dependency.js';
import type { Setting } from '../settings/setting.js';
import { shared } from '../settings/shared.js';
import { mergeLayers, type Layer } from './policy-book.js';
import type { Policy } from './policy.js';

const revisions = shared('revisions', () => ({ latest: 0 }));

/** The merged policy, with where each of its protections was written. Throws if it makes no sense. */
export function declarationOf(
  layers: readonly Layer[],
  setting: Setting,
): Declaration & { settings: Policy } {
  const sources = layers.map(({ source, values }) => ({ source, values }));
  return {
    settings: mergeLayers(layers, setting),
    setting,
    revision: ++revisions.latest,
    hasTimeout() {
      const layer = layers.findLast(({ values }) => 'attemptTimeout' in values);
      return (layer?.values.attemptTimeout ?? Infinity) < Infinity;
    },
    sourceOf(key) {
      const { source } = sources.findLast(({ values }) => key in values)!;
      return source === 'method' ? setting.owner : source;
    },
  };
}

/** The dependencies of a policy, unless they depend on a call's arguments. */
export function fixedNames(
  { dependency }: Pick<Policy, 'dependency'>,
  method: string | undefined,
): string[] {
  return typeof dependency === 'function' ? [] : [dependency ?? method ?? []].flat();
}
