import { DEFAULT_BUDGET } from '../protection/budget/options.js';
import type { RetryOptions } from './options.js';
import type { Layer } from './policy-book.js';
import type { Policy } from './policy.js';
import { worstCase, type WorstCase } from './worst-case.js';

export interface OptionDescription {
  /** Times are milliseconds. Functions, classes and backoffs are given by name. */
  value: unknown;
  /** `'method'`, `'built-in'`, or the place in a module's options. */
  source: string;
}

export interface MethodDescription {
  method: string;
  options: Record<keyof RetryOptions, OptionDescription>;
  worstCase: WorstCase;
}

export function describePolicy(
  method: string,
  policy: Policy,
  layers: readonly Layer[],
): MethodDescription {
  const { dependency = method, budget = DEFAULT_BUDGET } = policy;
  const options = Object.entries({ ...policy, dependency, budget }).map(([option, value]) => {
    const source = layers.findLast(({ values }) => option in values)?.source ?? 'built-in';
    return [option, { value: plain(value), source }];
  });
  return {
    method,
    options: Object.fromEntries(options) as MethodDescription['options'],
    worstCase: worstCase(policy),
  };
}

function plain(value: unknown): unknown {
  if (typeof value === 'function') return value.name || 'function';
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(plain);
  if ('label' in value) return plain(value.label);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, plain(each)]));
}
