import { Call } from '../engine/call.js';
import type { Plan } from '../engine/plan.js';
import { run } from '../engine/retry.js';
import { NOT_YET_CHOSEN } from '../policy/policy-book.js';
import type { Policy, PolicyChoice } from '../policy/policy.js';
import { callReaders, choosePolicy, readCallOptions } from '../policy/read-policy.js';
import { followPromise } from '../returns/promise.js';
import { PROMISE, RETURN_TYPES, type ResultType } from '../returns/return-types.js';
import { callUndeclared } from '../returns/undeclared.js';
import { Setting } from '../settings/setting.js';
import { bindingOf, type Binding } from './binding.js';
import { ownerOf, type Owner, type Site } from './decorated-method.js';

export const RETRYABLE = Symbol.for('nestjs-retryable.retryable');

/** One `@Retryable` method, and its plan for each app and class in which it runs. */
export class RetryableMethod {
  private readonly policy: PolicyChoice | undefined;
  private readonly options: Partial<Policy>;
  private readonly returnType: ResultType | undefined;
  /** What it has returned so far, if its declaration does not say. */
  private readonly returned = new Set<ResultType>();
  private readonly plans = new WeakMap<Binding, WeakMap<Owner, Plan>>();
  /** With a `policy` function: for each of those, the plans of the policies that it has named. */
  private readonly chosen = new WeakMap<Plan, Map<string, Plan>>();
  /** Nearly every method has one plan, which this finds without a look-up. */
  private latest: { binding: Binding; type: unknown; plan: Plan } | undefined = undefined;

  constructor(
    readonly site: Site,
    options: unknown,
  ) {
    const { policy, ...own } = readCallOptions(options, new Setting(site.nameIn()), callReaders);
    this.policy = policy;
    this.options = own;
    this.returnType = declaredType(site);
  }

  call(self: object | undefined, args: unknown[]): unknown {
    const binding = bindingOf(self);
    const { latest, returnType } = this;
    const isPlanned = latest?.binding === binding && latest.type === (self && ownerOf(self));
    if (!isPlanned) return this.callAfterPlanning(binding, self, args);
    if (typeof this.policy === 'function')
      return this.callByChoice(binding, latest.plan, self, args);
    if (returnType === PROMISE) return run(this.newCall(latest.plan, self, args));
    return this.callOther(latest.plan, self, args);
  }

  private newCall(plan: Plan, self: object | undefined, args: unknown[]): Call {
    return new Call(plan, self, this.site.method, args, followPromise, false);
  }

  private callOther(plan: Plan, self: object | undefined, args: unknown[]): unknown {
    const newCall = (): Call => this.newCall(plan, self, args);
    return this.returnType?.wrap(() => [newCall(), run]) ?? callUndeclared(newCall, this.returned);
  }

  private callAfterPlanning(binding: Binding, self: object | undefined, args: unknown[]): unknown {
    try {
      this.latest = { binding, type: self && ownerOf(self), plan: this.planFor(binding, self) };
    } catch (error) {
      return (this.returnType ?? PROMISE).failing(error);
    }
    return this.call(self, args);
  }

  /** `instance` may be a prototype, for a class that has no instance yet. */
  planFor(binding: Binding, instance: object | undefined): Plan {
    const owner = (instance && ownerOf(instance)) || this.site.owner;
    let plans = this.plans.get(binding);
    if (!plans) this.plans.set(binding, (plans = new WeakMap()));
    let plan = plans.get(owner);
    if (!plan) plans.set(owner, (plan = this.createPlan(binding, owner, instance)));
    return plan;
  }

  private createPlan(binding: Binding, owner: Owner, instance: object | undefined): Plan {
    const name = binding.freeName(this.site.nameIn(owner));
    const setting = new Setting(name);
    const named = typeof this.policy === 'string' ? this.policy : undefined;
    const layers = binding.book.layers(named, this.options, setting);
    if (typeof this.policy === 'function') layers.unshift(NOT_YET_CHOSEN);
    const isStatic = typeof this.site.target === 'function';
    const plan = binding.planToKeep(name, layers, setting, isStatic ? owner : instance);
    binding.plans.set(name, plan);
    return plan;
  }

  /** For a `policy` function. `plan` is the method's own, which has no named policy. */
  private callByChoice(
    binding: Binding,
    plan: Plan,
    self: object | undefined,
    args: unknown[],
  ): unknown {
    let chosen: Plan;
    try {
      const name = choosePolicy(this.policy!, self, args, plan.setting);
      const byName = this.chosen.get(plan) ?? new Map<string, Plan>();
      chosen = byName.get(name) ?? this.planChosen(binding, plan, name);
      this.chosen.set(plan, byName.set(name, chosen));
    } catch (error) {
      return (this.returnType ?? PROMISE).failing(error);
    }
    return this.callOther(chosen, self, args);
  }

  private planChosen(binding: Binding, plan: Plan, policy: string): Plan {
    const layers = binding.book.layers(policy, this.options, plan.setting);
    const name = `${plan.name} (${policy})`;
    // Two plans with limits of their own must not share a bulkhead, unless a `dependency` says so.
    layers.unshift({ source: 'policy', values: { dependency: name } });
    const chosen = binding.planToKeep(plan.name, layers, plan.setting, binding.lasting.get(plan));
    binding.plans.set(name, chosen);
    return chosen;
  }
}

function declaredType({ method, target, key }: Site): ResultType | undefined {
  const tag: unknown = Reflect.get(method, Symbol.toStringTag);
  const declared = Reflect.getOwnMetadata('design:returntype', target, key) as Owner | undefined;
  return RETURN_TYPES.find((type) =>
    tag ? type.functionTag === tag : type.matches(declared?.prototype),
  );
}
