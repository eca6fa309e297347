import { suggest } from '../settings/read-options.js';
import { Setting } from '../settings/setting.js';
import type { Alarms } from '../time/alarms.js';
import { Agreement } from './agreement.js';
import { Dependency, type DependencyChange, type DependencyState } from './dependency.js';
import type { ProtectionSettings } from './options.js';
import { Queue } from './queue.js';

export type { DependencyChange, DependencyState } from './dependency.js';

/** Declared names past this many can only have been made at run time, and count as keyed. */
const MAX_PERMANENT = 10_000;
const MAX_KEYED = 10_000;
/** Past this many, a spent allowance is no reason to keep a name. */
const MAX_KEYED_WHEN_SPENT = 50_000;
/** More than one, so that the list shrinks again, and few, so that a new name costs little. */
const EVICTION_TRIES = 4;
const MAX_NAMES_IN_A_HINT = 20;

interface Entry {
  readonly dependency: Dependency;
  readonly agreement: Agreement;
  permanent: boolean;
  leaveEvictable: (() => void) | undefined;
}

/** An app's dependencies by name. */
export class Dependencies {
  private readonly entries = new Map<string, Entry>();
  /** Least recently used first. */
  private readonly evictable = new Queue<Entry>();
  private permanentCount = 0;

  constructor(
    private readonly alarms: Alarms,
    private readonly onChange: (change: DependencyChange) => void,
  ) {}

  /** For a fixed name. The result may be kept. */
  declare(name: string, settings: ProtectionSettings, owner: Setting): Dependency {
    const entry = this.use(name, settings, owner);
    if (!entry.permanent && this.permanentCount < MAX_PERMANENT) {
      entry.permanent = true;
      entry.leaveEvictable!();
      this.permanentCount++;
    }
    return entry.dependency;
  }

  /** For a name made from a call's arguments. Ask again for each attempt: it may be forgotten. */
  keyed(name: string, settings: ProtectionSettings, owner: Setting): Dependency {
    return this.use(name, settings, owner).dependency;
  }

  forceOpen(name: string): void {
    this.find(name, 'forceOpen').setForcedOpen(true);
  }

  release(name: string): void {
    this.find(name, 'release').setForcedOpen(false);
  }

  snapshot(): Record<string, DependencyState> {
    return Object.fromEntries(
      Array.from(this.entries, ([name, { dependency }]) => [name, dependency.state()]),
    );
  }

  private use(name: string, settings: ProtectionSettings, owner: Setting): Entry {
    const entry = this.entries.get(name) ?? this.add(name);
    if (!entry.permanent) this.markUsed(entry);
    const added = entry.agreement.accept(settings, owner);
    if (added) entry.dependency.configure(added);
    return entry;
  }

  private add(name: string): Entry {
    this.makeRoom();
    const entry: Entry = {
      dependency: new Dependency(name, this.alarms, this.onChange),
      agreement: new Agreement(name),
      permanent: false,
      leaveEvictable: undefined,
    };
    this.entries.set(name, entry);
    return entry;
  }

  private markUsed(entry: Entry): void {
    entry.leaveEvictable?.();
    entry.leaveEvictable = this.evictable.join(entry);
  }

  private makeRoom(): void {
    for (let tries = 0; tries < EVICTION_TRIES && this.evictable.size >= MAX_KEYED; tries++) {
      const keepSpent = this.evictable.size < MAX_KEYED_WHEN_SPENT;
      const entry = this.evictable.shift();
      const { dependency } = entry;
      if (dependency.isInUse() || (keepSpent && dependency.isSpent())) this.markUsed(entry);
      else this.entries.delete(dependency.name);
    }
  }

  private find(name: string, operation: string): Dependency {
    const entry = this.entries.get(name);
    if (entry) return entry.dependency;
    const known = [...this.entries.keys()];
    const hint =
      typeof name === 'string' && known.length > 0 && known.length <= MAX_NAMES_IN_A_HINT
        ? suggest(name, known)
        : 'RetryMetricsService.snapshot() lists the known ones.';
    return new Setting(`RetryService.${operation}`, 'the name').reject(
      name,
      `There is no such dependency. ${hint}`,
    );
  }
}
