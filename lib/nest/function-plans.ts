import { Plan } from '../engine/plan.js';
import type { RetryableOptions } from '../policy/options.js';
import { checkPolicy } from '../policy/policy-book.js';
import type { Policy, PolicyChoice } from '../policy/policy.js';
import { callReaders, choosePolicy, readCallOptions } from '../policy/read-policy.js';
import { GATES } from '../protection/gates.js';
import { readRecord, type Readers } from '../settings/read-options.js';
import { readName } from '../settings/readers.js';
import { Setting } from '../settings/setting.js';
import { Snapshot } from '../settings/snapshot.js';
import { checkFallback, type Binding } from './binding.js';
import { KeptPlans, transientKeys } from './kept-plans.js';

export interface ExecuteOptions extends RetryableOptions {
  /** The name in metrics, and the default `dependency`. Default: the policy's name, or `'execute'`. */
  name?: string;
  /** Aborts the running attempt or ends the wait, and rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

type CallOptions = Policy & { policy: PolicyChoice; name: string; signal: AbortSignal };

const readers: Readers<CallOptions> = {
  ...callReaders,
  name: readName,
  signal: (value, setting) =>
    typeof (value as AbortSignal | null)?.addEventListener === 'function'
      ? (value as AbortSignal)
      : setting.reject(value, 'Use an AbortSignal.'),
};

const EXECUTE = new Setting('RetryService.execute');

/** Stands in for a call's `dependency` function, in what its dependencies remember of the call. */
const NAMED_BY_CALL = (): undefined => undefined;

/** The plans of `execute`, whose options arrive with each call. */
export class FunctionPlans {
  private readonly byPolicy = new Map<string | undefined, Plan>();
  private readonly byOptions = new KeptPlans(readers, EXECUTE);

  constructor(private readonly binding: Binding) {}

  for(options: ExecuteOptions | string | undefined): Plan {
    if (typeof options === 'object') return this.forObject(readRecord(options, EXECUTE));
    let plan = this.byPolicy.get(options);
    if (plan) return plan;
    plan = this.create(readCallOptions(options, EXECUTE, readers), true);
    checkFallback(plan, undefined);
    this.byPolicy.set(options, plan);
    this.binding.lasting.set(plan, undefined);
    return plan;
  }

  private forObject(options: Record<string, unknown>): Plan {
    const plan = this.byOptions.find(options) ?? this.planAnew(new Snapshot({ ...options }));
    checkFallback(plan, undefined);
    return plan;
  }

  /** The kept plans and the dependencies outlive the call, so they are given none of its closures. */
  private planAnew(snapshot: Snapshot): Plan {
    const { signal: _, ...given } = readCallOptions(snapshot.value, EXECUTE, readers);
    const transient: Partial<Policy> = {};
    for (const key of transientKeys(snapshot) as (keyof Policy)[]) {
      if (key in given) Object.assign(transient, { [key]: given[key] });
      delete given[key];
    }
    if (typeof given.dependency === 'function')
      [transient.dependency, given.dependency] = [given.dependency, NAMED_BY_CALL];
    const plan = this.create(given, false);
    this.byOptions.keep(snapshot, plan, transient);
    return plan.with(checkPolicy({ ...plan.policy, ...transient }, plan.setting));
  }

  private create(options: Partial<CallOptions>, lasting: boolean): Plan {
    const { runtime, book } = this.binding;
    const { policy: choice, name: given, ...own } = options;
    const policy = choice && choosePolicy(choice, undefined, [], EXECUTE);
    const name = given ?? policy;
    const unnamed = name === undefined && own.dependency === undefined;
    const sharedByAll = unnamed && GATES.find(({ option }) => own[option])?.option;
    if (sharedByAll) {
      const fix = "Add 'name' or 'dependency': whose state is it?";
      EXECUTE.child(sharedByAll).reject(own[sharedByAll], fix);
    }
    const counted = runtime.counters.admitName(name ?? 'execute');
    const setting = new Setting(`${EXECUTE.owner}('${counted}')`);
    const layers = book.layers(policy, own, setting);
    // Names past the limit share their counts, but must not share a breaker or a bulkhead.
    if (name !== undefined && counted !== name) {
      layers.unshift({ source: 'name', values: { dependency: () => name } });
    }
    // Nor must one unnamed call set the budget of all the others.
    if (unnamed && own.budget !== undefined) {
      const dependency = `execute with budget ${JSON.stringify(own.budget)}`;
      layers.unshift({ source: 'budget', values: { dependency } });
    }
    return Plan.declare(runtime, counted, layers, setting, lasting);
  }
}
