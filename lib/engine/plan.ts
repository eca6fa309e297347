import { classify } from '../classify/classify.js';
import { summarize } from '../classify/summary.js';
import type { Counters } from '../metrics/counters.js';
import type { OptionFailed } from '../metrics/events.js';
import { mergeLayers, type Layer } from '../policy/policy-book.js';
import type { Policy } from '../policy/policy.js';
import type { Dependency } from '../protection/dependency.js';
import { readName } from '../settings/readers.js';
import type { Setting } from '../settings/setting.js';
import { refusePromise } from '../settings/user-function.js';
import type { Runtime } from '../context/runtime.js';
import type { MethodWrites } from '../context/writes/method-writes.js';

/** All that is the same for every call of one method in one app, worked out once. */
export class Plan {
  readonly policy: Readonly<Policy>;
  readonly counters: Counters;
  readonly writes: MethodWrites;
  /** Whether the policy can end a call while its method still runs. */
  readonly abortable: boolean;
  /** Undefined if it depends on the arguments. */
  readonly dependency: Dependency | undefined;

  constructor(
    readonly runtime: Runtime,
    readonly name: string,
    readonly layers: readonly Layer[],
    readonly setting: Setting,
  ) {
    const policy = (this.policy = mergeLayers(layers, setting));
    const { attemptTimeout, totalTimeout, hedge, dependency = name } = policy;
    this.abortable = attemptTimeout < Infinity || totalTimeout < Infinity || hedge !== false;
    this.dependency =
      typeof dependency === 'string'
        ? runtime.dependencies.declare(dependency, policy, setting)
        : undefined;
    this.counters = runtime.counters.for(name);
    this.writes = runtime.writesOf(this.counters);
  }

  /** Throws if the user's `dependency` function does, or gives no name. */
  dependencyOf(self: unknown, args: unknown[]): Dependency {
    if (this.dependency) return this.dependency;
    const answer = (this.policy.dependency as () => unknown).apply(self, args as []);
    const name = readName(refusePromise(answer), this.setting.child('dependency()'));
    return this.runtime.dependencies.keyed(name, this.policy, this.setting);
  }

  reportFault(option: OptionFailed['option'], fault: unknown): void {
    const error = summarize(fault, classify(fault));
    this.runtime.events.emit({ type: 'optionFailed', method: this.name, option, error });
  }
}
