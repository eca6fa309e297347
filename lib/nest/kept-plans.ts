import type { Plan } from '../engine/plan.js';
import { checkPolicy } from '../policy/policy-book.js';
import type { Policy } from '../policy/policy.js';
import { protectionReaders } from '../protection/gates.js';
import type { Snapshot } from '../settings/snapshot.js';

// A line that calls `execute` gives a new object each time, with much the same in it. Planning it costs
// several calls' time, so the plan is kept, and a later call reads only the options in which it differs.

/** Names and dependencies can be made up at run time, without end. */
const MOST_PLANS = 2000;
const MOST_OF_ONE_NAME = 16;

/** The options that reach beyond their own call. A call that differs in one needs a plan of its own. */
const DECLARED = new Set([
  'name',
  'policy',
  'dependency',
  'maxRetryAfter',
  ...Object.keys(protectionReaders),
]);

type Options = Record<string, unknown>;

interface Kept {
  readonly options: Snapshot;
  readonly plan: Plan;
  readonly epoch: number;
}

/** The plans that `execute` has made for options objects. */
export class KeptPlans {
  private readonly byName = new Map<unknown, Kept[]>();
  private size = 0;

  constructor(private readonly read: (key: string, value: unknown) => unknown) {}

  /** Undefined if the options must be planned anew. Throws if one that differs is bad. */
  find(options: Options): Plan | undefined {
    const keys = Object.keys(options);
    for (const kept of this.byName.get(nameIn(options)) ?? []) {
      const plan = kept.options.hasKeys(keys) && isCurrent(kept) && this.adapt(kept, keys, options);
      if (plan) return plan;
    }
    return undefined;
  }

  keep(options: Snapshot, plan: Plan): void {
    // A function may name another policy for the next call.
    if (typeof (options.value as Options).policy === 'function') return;
    if (!plan.hasPermanentDependencies) return;
    if (this.size >= MOST_PLANS) this.clear();
    const name = nameIn(options.value as Options);
    const before = this.byName.get(name) ?? [];
    const after = [{ options, plan, epoch: plan.epoch }, ...before.filter(isCurrent)].slice(
      0,
      MOST_OF_ONE_NAME,
    );
    this.byName.set(name, after);
    this.size += after.length - before.length;
  }

  clear(): void {
    this.byName.clear();
    this.size = 0;
  }

  private adapt(
    { options: known, plan }: Kept,
    keys: string[],
    options: Options,
  ): Plan | undefined {
    let policy: Policy | undefined;
    for (let at = 0; at < keys.length; at++) {
      const key = keys[at];
      const value = options[key];
      if (known.parts![at].matches(value)) continue;
      // The kept policy no longer has the default that `undefined` asks for.
      if (value === undefined || DECLARED.has(key)) return undefined;
      const option = this.read(key, value);
      if (key in plan.policy) (policy ??= { ...plan.policy })[key as 'backoff'] = option as never;
    }
    if (!policy) return plan;
    // A dependency must hear of a call with no timeout, which an adaptive bulkhead refuses.
    if (policy.attemptTimeout > plan.policy.attemptTimeout && policy.attemptTimeout === Infinity)
      return undefined;
    return plan.with(checkPolicy(policy, plan.setting));
  }
}

function isCurrent({ plan, epoch }: Kept): boolean {
  return plan.epoch === epoch;
}

/** Only narrows the search. */
function nameIn({ dependency, name, policy }: Options): unknown {
  return typeof dependency === 'string' ? dependency : (name ?? policy);
}
