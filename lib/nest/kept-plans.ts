import type { Plan } from '../engine/plan.js';
import { declarationOf } from '../policy/declaration.js';
import { checkPolicy } from '../policy/policy-book.js';
import type { Policy } from '../policy/policy.js';
import type { Agreement, Declaration } from '../protection/agreement.js';
import { protectionReaders } from '../protection/gates.js';
import type { Reader, Setting } from '../settings/setting.js';
import { areSameKeys, Snapshot } from '../settings/snapshot.js';
import { WeakReading } from '../settings/weak-reading.js';

// A line that calls `execute` gives a new object each time, with much the same in it. Planning it costs
// several calls' time, so the plan is kept, and a later call reads only the options in which it differs.
// A closure or a signal can hold a whole request. The plan has none of them: each call adds its own.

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

/** No plan is made without these. A call that its hedge rules out must not reach its dependency. */
const PLANNED = new Set([...DECLARED, 'hedge']);

const NOT_GIVEN = new Snapshot(undefined);

type Options = Record<string, unknown>;

/** The options that must not outlive their call. The plan to keep is one that was made without them. */
export function transientKeys({ keys, parts }: Snapshot): string[] {
  return keys!.filter((key, at) => !PLANNED.has(key) && !parts![at].isData);
}

/** One option of the call that a plan was made for. */
interface KnownOption {
  readonly key: string;
  readonly given: Snapshot;
  /** Saves reading it again, if it holds functions that outlive their call, as error classes do. */
  readonly reading: WeakReading | undefined;
  /** Reads another call's value. Undefined if that needs another plan. */
  readonly read: Reader<unknown> | undefined;
  readonly setting: Setting;
  readonly inPolicy: boolean;
}

class KeptPlan {
  readonly keys: readonly string[];
  private readonly epoch: number;
  private readonly declaration: Declaration;
  private readonly agreements: Agreement[];
  private readonly known: KnownOption[];

  constructor(
    { keys, parts }: Snapshot,
    private readonly plan: Plan,
    transient: Options,
    readers: Record<string, Reader<unknown>>,
    setting: Setting,
  ) {
    this.keys = keys!;
    this.epoch = epochOf(plan);
    this.declaration = declarationOf(plan.layers, plan.setting, false);
    this.agreements = [plan.dependencyOf(undefined, [])].flat().map(({ agreement }) => agreement);
    this.known = keys!.map((key, at) => ({
      key,
      given: parts![at].isData ? parts![at] : NOT_GIVEN,
      reading: key in transient ? new WeakReading(parts![at].value, transient[key]) : undefined,
      read: DECLARED.has(key) ? undefined : readers[key],
      setting: setting.child(key),
      inPolicy: key in plan.policy,
    }));
  }

  get isCurrent(): boolean {
    return epochOf(this.plan) === this.epoch;
  }

  repeatDeclaration(): void {
    for (const agreement of this.agreements) agreement.repeat(this.declaration);
  }

  /** `options` has the same keys as those that it was made for. */
  adaptTo(options: Options): Plan | undefined {
    const { plan } = this;
    let policy: Policy | undefined;
    for (const { key, given, reading, read, setting, inPolicy } of this.known) {
      const value = options[key];
      if (given.matches(value)) continue;
      // The kept policy no longer has the default that `undefined` asks for.
      if (!read || value === undefined) return undefined;
      const option = reading?.resultFor(value) ?? read(value, setting);
      if (inPolicy) ((policy ??= { ...plan.policy }) as object as Options)[key] = option;
    }
    if (!policy) return plan;
    // A dependency must hear whether a call has a timeout, which an adaptive bulkhead needs.
    if (hasTimeout(policy) !== hasTimeout(plan.policy)) return undefined;
    return plan.with(checkPolicy(policy, plan.setting));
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
      const plan = areSameKeys(kept.keys, keys) && kept.isCurrent && kept.adaptTo(options);
      if (!plan) continue;
      kept.repeatDeclaration();
      return plan;
    }
    return undefined;
  }

  /** `transient` has the options that the plan was made without, as they were read. */
  keep(snapshot: Snapshot, plan: Plan, transient: Options): void {
    // A `policy` function, or a config object, may say something else to the next call.
    const mayChange = snapshot.keys!.some(
      (key, at) => PLANNED.has(key) && !snapshot.parts![at].isData,
    );
    if (mayChange || !plan.hasPermanentDependencies) return;
    const name = nameIn(snapshot.value as Options);
    const before = this.byName.get(name) ?? [];
    const current = before.filter(({ isCurrent }) => isCurrent).slice(0, MOST_OF_ONE_NAME - 1);
    const kept = new KeptPlan(snapshot, plan, transient, this.readers, this.setting);
    this.byName.set(name, [kept, ...current]);
    this.size += current.length + 1 - before.length;
    if (this.size <= MOST_PLANS) return;
    this.byName.clear();
    this.size = 0;
  }
}

function epochOf({ epoch, runtime }: Plan): number {
  return epoch + runtime.dependencies.policyUpdates;
}

function hasTimeout({ attemptTimeout }: Policy): boolean {
  return attemptTimeout < Infinity;
}

/** Only narrows the search. */
function nameIn({ dependency, name, policy }: Options): unknown {
  return typeof dependency === 'string' ? dependency : (name ?? policy);
}
