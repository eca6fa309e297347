import { isAdaptive } from '../protection/bulkhead/options.js';
import { readOptions, readRecord, suggest, type Readers } from '../settings/read-options.js';
import type { Reader, Setting } from '../settings/setting.js';
import { shared } from '../settings/shared.js';
import { BUILT_IN_POLICY, type Policy } from './policy.js';
import { policyReaders } from './read-policy.js';

/** Options that were written in one place. */
export interface Layer {
  readonly source: string;
  /** A named policy's are replaced by `updatePolicy`. */
  values: Partial<Policy>;
}

/** Stands for the policy that a `policy` function will name. No call runs by layers that hold it. */
export const NOT_YET_CHOSEN: Layer = shared('policy-not-yet-chosen', () => ({
  source: 'policy',
  values: {},
}));

export interface PolicySettings {
  defaults: Layer;
  policies: Map<string, Layer>;
}

const readLayer: Reader<Layer> = (value, setting) => ({
  source: `${setting.owner} ${setting.option}`,
  values: readOptions(value, setting, policyReaders),
});

export const policySettingsReaders: Readers<PolicySettings> = {
  defaults: readLayer,
  policies: (value, setting) =>
    new Map(
      Object.entries(readRecord(value, setting)).map(([name, options]) => [
        name,
        readLayer(options, setting.child(name)),
      ]),
    ),
};

/** The defaults and named policies that a method can see: its module's, then the app's. */
export class PolicyBook {
  /** Weakest first. */
  readonly defaults: readonly Layer[];
  readonly policies: ReadonlyMap<string, Layer>;

  constructor(settings: Partial<PolicySettings> = {}, app?: PolicyBook) {
    this.defaults = [...(app?.defaults ?? []), ...(settings.defaults ? [settings.defaults] : [])];
    this.policies = new Map([...(app?.policies ?? []), ...(settings.policies ?? [])]);
  }

  /** The layers of a call, weakest first. */
  layers(
    policy: string | undefined,
    own: Partial<Policy>,
    setting: Setting,
    defaults: readonly Layer[] = this.defaults,
  ): Layer[] {
    const method = { source: 'method', values: own };
    if (policy === undefined) return [...defaults, method];
    return [...defaults, this.named(policy, setting.child('policy')), method];
  }

  named(policy: string, setting: Setting): Layer {
    const layer = this.policies.get(policy);
    if (layer) return layer;
    const hint =
      suggest(policy, [...this.policies.keys()]) ||
      'Define it in RetryModule.forRoot({ policies }).';
    return setting.reject(policy, `There is no such policy. ${hint}`);
  }
}

export function mergeLayers(layers: readonly Layer[], setting: Setting): Policy {
  const policy = { ...BUILT_IN_POLICY };
  for (const { values } of layers) Object.assign(policy, values);
  return layers.includes(NOT_YET_CHOSEN) ? policy : checkPolicy(policy, setting);
}

/** Throws if its options, each good by itself, do not go together. */
export function checkPolicy(policy: Policy, setting: Setting): Policy {
  if (isAdaptive(policy.bulkhead) && policy.attemptTimeout === Infinity) {
    const fix = "It tells an overload by attempts that time out: add attemptTimeout, such as '2s'.";
    setting.child('bulkhead').reject('adaptive', fix);
  }
  if (!policy.hedge) return policy;
  const rejectHedge = (fix: string): never => setting.child('hedge').reject(policy.hedge, fix);
  if (policy.idempotent !== true) {
    rejectHedge('It runs the method twice at once: add idempotent: true if that is safe.');
  }
  if (policy.maxAttempts === Infinity) {
    rejectHedge('Attempts would pile up without end: use a finite maxAttempts.');
  }
  return policy;
}
