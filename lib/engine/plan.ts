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

/** What a plan has found or made in its app. */
interface Parts {
  readonly runtime: Runtime;
  readonly name: string;
  readonly layers: readonly Layer[];
  readonly declaration: Declaration;
  /** Undefined if it depends on the arguments. */
  readonly fixed: Dependency | Dependency[] | undefined;
  readonly counters: Counters;
  readonly writes: MethodWrites;
}

/** All that is the same for every call of one method in one app, worked out once. */
export class Plan {
  readonly runtime: Runtime;
  readonly counters: Counters;
  /** Whether the policy can end a call while its method still runs. */
  readonly abortable: boolean;
  /** The plan for calls that begin now. It is another once a named policy has been updated. */
  current: Plan = this;

  private constructor(
    private readonly parts: Parts,
    readonly policy: Readonly<Policy>,
  ) {
    const { attemptTimeout, totalTimeout, hedge } = policy;
    this.abortable = attemptTimeout < Infinity || totalTimeout < Infinity || hedge !== false;
    this.runtime = parts.runtime;
    this.counters = parts.counters;
  }

  /** Merges the layers, and tells the dependencies of them. Throws if they conflict. */
  static declare(
    runtime: Runtime,
    name: string,
    layers: readonly Layer[],
    setting: Setting,
    lasting: boolean = true,
  ): Plan {
    const declaration = declarationOf(layers, setting, lasting);
    runtime.dependencies.checkSharing(declaration);
    const policy = declaration.settings;
    const names = layers.includes(NOT_YET_CHOSEN) ? [] : fixedNames(policy, name);
    const all = names.map((each) => runtime.dependencies.declare(each, declaration));
    const fixed = all.length > 1 ? all : all[0];
    const counters = runtime.counters.for(name);
    const writes = runtime.writesOf(counters);
    return new Plan({ runtime, name, layers, declaration, fixed, counters, writes }, policy);
  }

  get name(): string {
    return this.parts.name;
  }

  get layers(): readonly Layer[] {
    return this.parts.layers;
  }

  get setting(): Setting {
    return this.parts.declaration.setting;
  }

  get writes(): MethodWrites {
    return this.parts.writes;
  }

  /** While this stays the same, to declare it again would change nothing. */
  get epoch(): number {
    const { fixed = [] } = this.parts;
    if (!Array.isArray(fixed)) return fixed.agreement.changes;
    return fixed.reduce((sum, { agreement }) => sum + agreement.changes, 0);
  }

  /** Whether its dependencies are known before a call, and are never forgotten. */
  get hasPermanentDependencies(): boolean {
    const { fixed, runtime } = this.parts;
    return !!fixed && [fixed].flat().every((each) => runtime.dependencies.isPermanent(each));
  }

  /** For one call, whose policy differs in nothing that a dependency is told. */
  with(policy: Policy): Plan {
    return new Plan(this.parts, policy);
  }

  /** A list is one to fail over along. Throws if the user's `dependency` function does, or gives no name. */
  dependencyOf(self: unknown, args: unknown[]): Dependency | Dependency[] {
    const { fixed } = this.parts;
    if (fixed) return fixed;
    const answer = (this.policy.dependency as () => unknown).apply(self, args as []);
    refusePromise(answer, `The dependency function of ${this.name}`);
    const names = readDependencyNames(answer, this.setting.child('dependency()'));
    if (typeof answer === 'string') return this.named(names as string);
    // The next attempt may be given another list, so even a list of one must keep a key where it went.
    return [names].flat().map((name) => this.named(name));
  }

  named(dependency: string): Dependency {
    return this.runtime.dependencies.keyed(dependency, this.parts.declaration);
  }

  reportFault(option: OptionFailed['option'], fault: unknown): void {
    const error = summarize(fault, classify(fault));
    this.runtime.events.emit({ type: 'optionFailed', method: this.name, option, error });
  }
}
