import { Backoff } from '../backoff/backoff.js';
import type { Plan } from '../engine/plan.js';
import type { Runtime } from '../context/runtime.js';
import type { Binding } from '../nest/binding.js';
import { ownerOf, type Owner, type Site } from '../nest/decorated-method.js';
import type { RetryableOptions } from '../policy/options.js';
import type { Layer } from '../policy/policy-book.js';
import type { Policy } from '../policy/policy.js';
import { callReaders, readCallOptions } from '../policy/read-policy.js';
import { readName } from '../settings/readers.js';
import { Setting, type Reader } from '../settings/setting.js';
import { readStoredName } from './deferred-retry.options.js';

type InProcessOnly = 'policy' | 'retryAt' | 'detached' | 'hedge' | 'budget' | 'maxRetryAfter';

/** As for `@Retryable`, but by default 30 attempts, with exponential waits from 1 s to 1 h. */
export interface DeferredOptions extends Omit<RetryableOptions, InProcessOnly> {
  /** The named policy that the other options override. Its `maxRetryAfter` counts only above a day. */
  policy?: string;
  /** The name under which jobs are stored; it survives a rename. Default: `Class.method`. */
  name?: string;
}

export const DEFERRED = Symbol.for('nestjs-retryable.deferred');

const DEFAULTS: Layer = {
  source: '@Deferred defaults',
  values: readCallOptions(
    { maxAttempts: 30, backoff: Backoff.exponential('1s', { max: '1h' }) },
    new Setting('@Deferred'),
    callReaders,
  ),
};

/** Beats a named policy, which may have been written for calls in process. */
const FIXED: Layer = {
  source: '@Deferred',
  values: { retryAt: 'here', detached: true, hedge: false },
};

const notForJobs: Reader<never> = (value, setting) =>
  setting.reject(value, 'It has no meaning for a job in a queue: remove it.');

const readers = {
  ...callReaders,
  policy: readName,
  name: readStoredName,
  retryAt: notForJobs,
  detached: notForJobs,
  hedge: notForJobs,
  budget: notForJobs,
  maxRetryAfter: notForJobs,
};

/** One `@Deferred` method, and its plan for each app and class. */
export class DeferredMethod {
  readonly name: string | undefined;
  private readonly policyName: string | undefined;
  private readonly options: Partial<Policy>;
  private readonly plans = new WeakMap<Runtime, Map<Owner, Plan>>();

  constructor(
    readonly site: Site,
    options: unknown,
  ) {
    const { name, policy, ...own } = readCallOptions<Policy & { policy: string; name: string }>(
      options,
      new Setting(site.nameIn()),
      readers,
    );
    this.name = name;
    this.policyName = policy;
    this.options = own;
  }

  requireLastingName(instance: object): void {
    if (this.name === undefined) this.site.requireLastingName(ownerOf(instance));
  }

  planFor(binding: Binding, instance: object): Plan {
    const owner = ownerOf(instance);
    const plans = this.plans.get(binding.runtime) ?? new Map<Owner, Plan>();
    let plan = plans.get(owner);
    if (plan) return plan;
    this.requireLastingName(instance);
    const name = binding.freeName(this.site.nameIn(owner));
    const setting = new Setting(name);
    const layers = binding.book.layers(this.policyName, this.options, setting, [DEFAULTS]);
    plan = binding.planToKeep(name, [...layers, FIXED], setting, instance);
    binding.plans.set(name, plan);
    this.plans.set(binding.runtime, plans.set(owner, plan));
    return plan;
  }
}
