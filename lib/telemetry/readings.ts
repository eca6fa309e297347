import type { MethodMetrics } from '../metrics/counters.js';
import { publicName } from '../metrics/public-name.js';
import type { Binding } from '../nest/binding.js';
import { fixedNames } from '../policy/declaration.js';
import type { DependencyState } from '../protection/dependency.js';
import type { SharingState } from '../protection/fleet.js';
import { addCounts } from './add-counts.js';

/** Each label that was ever exported costs a backend memory, so these are never handed on. */
const MOST_RUN_TIME_DEPENDENCIES = 100;
const OVERFLOW_LABEL = '(other)';

/** Counts and states by label. Those under one label add up. */
export interface Reading {
  methods: Map<string, MethodMetrics[]>;
  dependencies: Map<string, DependencyState[]>;
  apps: AppState[];
}

export interface AppState {
  retriesEnabled: boolean;
  sharing: SharingState | undefined;
}

/** Reads the apps that export to one place, under a bounded set of labels. */
export class Readings {
  readonly apps = new Set<Binding>();
  private readonly runTimeLabels = new Set<string>();
  /** The counts of apps that have left. A sum that fell would be read as a restart, and counted again. */
  private readonly retired = new Map<string, MethodMetrics>();

  retire(app: Binding): void {
    if (!this.apps.delete(app)) return;
    for (const [name, counts] of Object.entries(app.runtime.counters.readAll())) {
      const label = publicName(name);
      const sum = this.retired.get(label);
      if (sum) addCounts(sum, counts);
      else this.retired.set(label, { ...counts, inFlight: 0 });
    }
  }

  take(): Reading {
    const reading: Reading = { methods: new Map(), dependencies: new Map(), apps: [] };
    for (const [label, counts] of this.retired) add(reading.methods, label, counts);
    for (const { runtime, lasting } of this.apps) {
      const sharing = runtime.dependencies.fleet?.state();
      reading.apps.push({ retriesEnabled: runtime.retriesEnabled, sharing });

      const methods = runtime.counters.readAll();
      for (const name in methods) add(reading.methods, publicName(name), methods[name]);

      const declared = new Set(
        [...lasting.keys()].flatMap(({ current }) => fixedNames(current.policy, undefined)),
      );
      for (const [name, state] of Object.entries(runtime.dependencies.snapshot())) {
        const bounded = declared.has(name) || Object.hasOwn(methods, name);
        const label = publicName(name);
        add(reading.dependencies, bounded ? label : this.admit(label), state);
      }
    }
    return reading;
  }

  private admit(label: string): string {
    if (this.runTimeLabels.size < MOST_RUN_TIME_DEPENDENCIES) this.runTimeLabels.add(label);
    return this.runTimeLabels.has(label) ? label : OVERFLOW_LABEL;
  }
}

function add<T>(groups: Map<string, T[]>, label: string, member: T): void {
  if (!groups.get(label)?.push(member)) groups.set(label, [member]);
}
