import { throwError } from 'rxjs';
import { observe } from '../engine/observable-call.js';
import { Plan } from '../engine/plan.js';
import { PromiseCall } from '../engine/promise-call.js';
import { UndeclaredCall, type ResultKind } from '../engine/undeclared-call.js';
import type { Policy } from '../policy/policy.js';
import { callReaders, readCallOptions } from '../policy/read-policy.js';
import { Setting } from '../settings/setting.js';
import { bindingOf, type Binding } from './binding.js';
import { ownerOf, type Owner, type Site } from './decorated-method.js';

export const RETRYABLE = Symbol.for('nestjs-retryable.retryable');

/** One `@Retryable` method, and its plan for each app and class in which it runs. */
export class RetryableMethod {
  private readonly policyName: string | undefined;
  private readonly options: Partial<Policy>;
  private kind: ResultKind | undefined;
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
    this.kind = declaredKind(site);
  }

  call(self: object | undefined, args: unknown[]): unknown {
    const binding = bindingOf(self);
    const { latest } = this;
    if (latest?.binding !== binding || latest.type !== (self && ownerOf(self))) {
      return this.callAfterPlanning(binding, self, args);
    }
    if (this.kind !== 'promise') return this.observe(latest.plan, self, args);
    return new PromiseCall(latest.plan, self, this.site.method, args, false).execute();
  }

  private callAfterPlanning(binding: Binding, self: object | undefined, args: unknown[]): unknown {
    try {
      this.latest = { binding, type: self && ownerOf(self), plan: this.planFor(binding, self) };
    } catch (error) {
      return this.kind === 'observable' ? throwError(() => error) : Promise.reject(error);
    }
    return this.call(self, args);
  }

  /** For a method that returns an Observable, or may. */
  private observe(plan: Plan, self: object | undefined, args: unknown[]): unknown {
    const { method } = this.site;
    if (this.kind === 'observable') return observe(plan, self, method, args);
    const call = new UndeclaredCall(plan, self, method, args);
    const result = call.execute();
    this.kind = call.kind;
    return result;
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
  if (typeof fallback !== 'string' || typeof Reflect.get(instance ?? {}, fallback) === 'function') {
    return;
  }
  setting
    .child('fallback')
    .reject(fallback, 'There is no such method. Name one, or give a function.');
}

function declaredKind({ method, target, key }: Site): ResultKind | undefined {
  if (Reflect.get(method, Symbol.toStringTag) === 'AsyncFunction') return 'promise';
  const type = Reflect.getOwnMetadata('design:returntype', target, key) as Owner | undefined;
  const members = type?.prototype ?? {};
  if ('then' in members) return 'promise';
  return 'subscribe' in members ? 'observable' : undefined;
}
