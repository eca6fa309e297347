import { Call } from '../engine/call.js';
import { Plan } from '../engine/plan.js';
import { run } from '../engine/retry.js';
import type { Policy } from '../policy/policy.js';
import { callReaders, readCallOptions } from '../policy/read-policy.js';
import { followPromise } from '../returns/promise.js';
import { PROMISE, RETURN_TYPES, type ResultType } from '../returns/return-types.js';
import { callUndeclared } from '../returns/undeclared.js';
import { Setting } from '../settings/setting.js';
import { bindingOf, type Binding } from './binding.js';
import { ownerOf, type Owner, type Site } from './decorated-method.js';

export const RETRYABLE = Symbol.for('nestjs-retryable.retryable');

/** One `@Retryable` method, and its plan for each app and class in which it runs. */
export class RetryableMethod {
  private readonly policyName: string | undefined;
  private readonly options: Partial<Policy>;
  private readonly returnType: ResultType | undefined;
  /** What it has returned so far, if its declaration does not say. */
  private readonly returned = new Set<ResultType>();
  private readonly plans = new WeakMap<Binding, WeakMap<Owner, Plan>>();
  /** Nearly every method has one plan, which this finds without a look-up. */
  private latest: { binding: Binding; type: unknown; plan: Plan } | undefined = undefined;

  constructor(
    readonly site: Site,
    options: unknown,
  ) {
    const { policy, ...own } = readCallOptions(options, new Setting(site.nameIn()), callReaders);
    this.policyName = policy;
    this.options = own;
    this.returnType = declaredType(site);
  }

  call(self: object | undefined, args: unknown[]): unknown {
    const binding = bindingOf(self);
    const { latest, returnType } = this;
    const isPlanned = latest?.binding === binding && latest.type === (self && ownerOf(self));
    if (!isPlanned) return this.callAfterPlanning(binding, self, args);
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
    const layers = binding.book.layers(this.policyName, this.options, setting);
    const plan = new Plan(binding.runtime, name, layers, setting);
    const isStatic = typeof this.site.target === 'function';
    checkFallback(plan, isStatic ? owner : instance);
    binding.plans.set(name, plan);
    return plan;
  }
}

export function checkFallback({ policy, setting }: Plan, instance: object | undefined): void {
  const { fallback } = policy;
  if (typeof fallback !== 'string') return;
  if (typeof Reflect.get(instance ?? {}, fallback) === 'function') return;
  const fix = 'There is no such method. Name one, or give a function.';
  setting.child('fallback').reject(fallback, fix);
}

function declaredType({ method, target, key }: Site): ResultType | undefined {
  const tag: unknown = Reflect.get(method, Symbol.toStringTag);
  const declared = Reflect.getOwnMetadata('design:returntype', target, key) as Owner | undefined;
  return RETURN_TYPES.find((type) =>
    tag ? type.functionTag === tag : type.matches(declared?.prototype),
  );
}
