import type { Plan } from '../engine/plan.js';
import { checkPolicy } from '../policy/policy-book.js';
import type { Policy } from '../policy/policy.js';
import { protectionReaders } from '../protection/gates.js';
import type { Reader, Setting } from '../settings/setting.js';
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

/** One option of the call that a plan was made for. */
interface KnownOption {
  readonly key: string;
  readonly given: Snapshot;
  /** Reads another call's value. Undefined if that needs another plan. */
  readonly read: ((value: unknown) => unknown) | undefined;
  readonly inPolicy: boolean;
}

class KeptPlan {
  private readonly epoch: number;
  private readonly known: KnownOption[];

  constructor(
    readonly options: Snapshot,
    private readonly plan: Plan,
    readers: Record<string, Reader<unknown>>,
    setting: Setting,
  ) {
    this.epoch = plan.epoch;
    this.known = options.keys!.map((key, at) => {
      const [reader, place] = [readers[key], setting.child(key)];
      const read = DECLARED.has(key) ? undefined : (value: unknown) => reader(value, place);
      return { key, given: options.parts![at], read, inPolicy: key in plan.policy };
    });
  }

  get isCurrent(): boolean {
    return this.plan.epoch === this.epoch;
  }

  /** `options` has the same keys as those that it was made for. */
  adaptTo(options: Options): Plan | undefined {
    const { plan } = this;
    let policy: Policy | undefined;
    for (const { key, given, read, inPolicy } of this.known) {
      const value = options[key];
      if (given.matches(value)) continue;
      // The kept policy no longer has the default that `undefined` asks for.
      if (!read || value === undefined) return undefined;
      const option = read(value);
      if (inPolicy) ((policy ??= { ...plan.policy }) as object as Options)[key] = option;
    }
    if (!policy) return plan;
    // A dependency must hear of a call with no timeout, which an adaptive bulkhead refuses.
    const dropsTimeout =
      policy.attemptTimeout === Infinity && plan.policy.attemptTimeout < Infinity;
    return dropsTimeout ? undefined : plan.with(checkPolicy(policy, plan.setting));
  }
}

/** The plans that `execute` has made for options objects. */
export class KeptPlans {
  private readonly byName = new Map<unknown, KeptPlan[]>();
  private size = 0;

  constructor(
    private readonly readers: Record<string, Reader<unknown>>,
    private readonly setting: Setting,
  ) {}

  /** Undefined if the options must be planned anew. Throws if one that differs is bad. */
  find(options: Options): Plan | undefined {
    const candidates = this.byName.get(nameIn(options));
    if (!candidates) return undefined;
    const keys = Object.keys(options);
    for (const kept of candidates) {
      const plan = kept.options.hasKeys(keys) && kept.isCurrent && kept.adaptTo(options);
      if (plan) return plan;
    }
    return undefined;
  }

  keep(snapshot: Snapshot, plan: Plan): void {
    const options = snapshot.value as Options;
    // A function may name another policy for the next call.
    if (typeof options.policy === 'function' || !plan.hasPermanentDependencies) return;
    const name = nameIn(options);
    const before = this.byName.get(name) ?? [];
    const current = before.filter(({ isCurrent }) => isCurrent).slice(0, MOST_OF_ONE_NAME - 1);
    this.byName.set(name, [new KeptPlan(snapshot, plan, this.readers, this.setting), ...current]);
    this.size += current.length + 1 - before.length;
    if (this.size > MOST_PLANS) this.clear();
  }

  clear(): void {
    this.byName.clear();
    this.size = 0;
  }
}

/** Only narrows the search. */
function nameIn({ dependency, name, policy }: Options): unknown {
  return typeof dependency === 'string' ? dependency : (name ?? policy);
}
