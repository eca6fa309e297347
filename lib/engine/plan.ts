import { classify } from '../classify/classify.js';
import { summarize } from '../classify/summary.js';
import type { Runtime } from '../context/runtime.js';
import type { MethodWrites } from '../context/writes/method-writes.js';
import type { Counters } from '../metrics/counters.js';
import type { OptionFailed } from '../metrics/events.js';
import { declarationOf, fixedNames } from '../policy/declaration.js';
import { NOT_YET_CHOSEN, type Layer } from '../policy/policy-book.js';
import type { Policy } from '../policy/policy.js';
import { readDependencyNames } from '../policy/read-policy.js';
import type { Declaration, Dependency } from '../protection/dependency.js';
import type { Setting } from '../settings/setting.js';
import { refusePromise } from '../settings/user-function.js';

/** All that is the same for every call of one method in one app, worked out once. */
export class Plan {
  readonly policy: Readonly<Policy>;
  readonly counters: Counters;
  readonly writes: MethodWrites;
  /** Whether the policy can end a call while its method still runs. */
  readonly abortable: boolean;
  /** The plan for calls that begin now. It is another once a named policy has been updated. */
  current: Plan = this;
  /** Undefined if it depends on the arguments. */
  private readonly fixed: Dependency | Dependency[] | undefined;
  private readonly declaration: Declaration;

  constructor(
    readonly runtime: Runtime,
    readonly name: string,
    readonly layers: readonly Layer[],
    readonly setting: Setting,
    lasting: boolean = true,
  ) {
    const declaration = declarationOf(layers, setting, lasting);
    runtime.dependencies.checkSharing(declaration);
    const policy = (this.policy = declaration.settings);
    const { attemptTimeout, totalTimeout, hedge } = policy;
    this.abortable = attemptTimeout < Infinity || totalTimeout < Infinity || hedge !== false;
    this.declaration = declaration;
    const names = layers.includes(NOT_YET_CHOSEN) ? [] : fixedNames(policy, name);
    const fixed = names.map((each) => runtime.dependencies.declare(each, declaration));
    this.fixed = fixed.length > 1 ? fixed : fixed[0];
    this.counters = runtime.counters.for(name);
    this.writes = runtime.writesOf(this.counters);
  }

  /** A list is one to fail over along. Throws if the user's `dependency` function does, or gives no name. */
  dependencyOf(self: unknown, args: unknown[]): Dependency | Dependency[] {
    if (this.fixed) return this.fixed;
    const answer = (this.policy.dependency as () => unknown).apply(self, args as []);
    refusePromise(answer, `The dependency function of ${this.name}`);
    const names = readDependencyNames(answer, this.setting.child('dependency()'));
    if (typeof answer === 'string') return this.named(names as string);
    // The next attempt may be given another list, so even a list of one must keep a key where it went.
    return [names].flat().map((name) => this.named(name));
  }

  named(dependency: string): Dependency {
    return this.runtime.dependencies.keyed(dependency, this.declaration);
  }

  reportFault(option: OptionFailed['option'], fault: unknown): void {
    const error = summarize(fault, classify(fault));
    this.runtime.events.emit({ type: 'optionFailed', method: this.name, option, error });
  }
}
