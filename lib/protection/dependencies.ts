import { suggest } from '../settings/read-options.js';
import { Setting } from '../settings/setting.js';
import type { Alarms } from '../time/alarms.js';
import { Agreement } from './agreement.js';
import {
  Dependency,
  type Declaration,
  type DependencyChange,
  type DependencyState,
} from './dependency.js';
import type { Fleet } from './fleet.js';
import { Queue } from './queue.js';

/** Declared names past this many can only have been made at run time, and count as keyed. */
const MAX_PERMANENT = 10_000;
const MAX_KEYED = 10_000;
/** Past this many, a spent allowance is no reason to keep a name. */
const MAX_KEYED_WHEN_SPENT = 50_000;
/** More than one, so that the list shrinks again, and few, so that a new name costs little. */
const EVICTION_TRIES = 4;
const MAX_NAMES_IN_A_HINT = 20;

/** A declaration, with the dependencies that are known before a call. */
export type Declared = [names: string[], declaration: Declaration];

/** An app's dependencies by name. */
export class Dependencies {
  fleet: Fleet | undefined = undefined;
  /** Each changes what the users of a named policy have written, though they declare nothing. */
  policyUpdates = 0;
  private readonly byName = new Map<string, Dependency>();
  /** Those that may be forgotten, least recently used first, and the way out of that queue for each. */
  private readonly evictable = new Queue<Dependency>();
  private readonly unlist = new Map<Dependency, () => void>();

  constructor(
    private readonly alarms: Alarms,
    private readonly onChange: (change: DependencyChange) => void,
  ) {}

  /** For a fixed name. The result may be kept. */
  declare(name: string, declaration: Declaration): Dependency {
    const dependency = this.keyed(name, declaration);
    if (this.byName.size - this.evictable.size < MAX_PERMANENT) {
      this.unlist.get(dependency)?.();
      this.unlist.delete(dependency);
    }
    return dependency;
  }

  isPermanent(dependency: Dependency): boolean {
    return this.byName.get(dependency.name) === dependency && !this.unlist.has(dependency);
  }

  /** For a name made from a call's arguments. Ask again for each attempt: it may be forgotten. */
  keyed(name: string, declaration: Declaration): Dependency {
    const dependency = this.byName.get(name) ?? this.add(name);
    if (this.unlist.has(dependency)) this.markUsed(dependency);
    dependency.configure(declaration);
    return dependency;
  }

  /** Throws if these could not all be declared. One with no names is checked against those that it has used. */
  check(users: Declared[]): void {
    const amongThem = new Map<string, Agreement>();
    for (const [names, declaration] of users) {
      this.checkSharing(declaration);
      for (const name of names.length > 0 ? names : this.namesUsedBy(declaration)) {
        this.byName.get(name)?.agreement.check(declaration);
        const agreement = amongThem.get(name) ?? new Agreement(name);
        amongThem.set(name, agreement);
        agreement.accept(declaration);
      }
    }
  }

  /** Throws if it asks to share a limit, and there is nothing to share it through. */
  checkSharing({ settings, setting }: Declaration): void {
    const { rateLimit } = settings;
    const isShared = rateLimit && 'shared' in rateLimit && rateLimit.shared;
    if (!isShared || this.fleet) return;
    const fix =
      "Import SharedLimitsModule.forRoot({ redis }) from 'nestjs-retryable/shared', or leave it out for a limit in each process.";
    setting.child('rateLimit').child('shared').reject(true, fix);
  }

  forceOpen(name: string): void {
    this.switchCircuit(this.find(name, 'forceOpen'), true);
  }

  release(name: string): void {
    this.switchCircuit(this.find(name, 'release'), false);
  }

  /** For another replica's switch. The name may be one that no call here has used yet. */
  followCircuit(name: string, forcedOpen: boolean): void {
    (this.byName.get(name) ?? this.add(name)).setForcedOpen(forcedOpen);
  }

  followPause(name: string, ms: number): void {
    this.byName.get(name)?.joinPause(ms);
  }

  snapshot(): Record<string, DependencyState> {
    return Object.fromEntries(Array.from(this.byName, ([name, each]) => [name, each.state()]));
  }

  private namesUsedBy(declaration: Declaration): string[] {
    const used = [...this.byName.values()].filter(({ agreement }) =>
      agreement.hasUser(declaration),
    );
    return used.map(({ name }) => name);
  }

  private switchCircuit(dependency: Dependency, forcedOpen: boolean): void {
    // The fleet first: a listener that hears of the change may switch it back.
    this.fleet?.switchCircuit(dependency.name, forcedOpen);
    dependency.setForcedOpen(forcedOpen);
  }

  private add(name: string): Dependency {
    this.makeRoom();
    const dependency = new Dependency(name, this.alarms, this.onChange, this);
    this.byName.set(name, dependency);
    this.markUsed(dependency);
    return dependency;
  }

  private markUsed(dependency: Dependency): void {
    this.unlist.get(dependency)?.();
    this.unlist.set(dependency, this.evictable.join(dependency));
  }

  private makeRoom(): void {
    for (let tries = 0; tries < EVICTION_TRIES && this.evictable.size >= MAX_KEYED; tries++) {
      const keepSpent = this.evictable.size < MAX_KEYED_WHEN_SPENT;
      const oldest = this.evictable.shift();
      this.unlist.delete(oldest);
      if (oldest.isInUse() || (keepSpent && oldest.isSpent())) this.markUsed(oldest);
      else this.byName.delete(oldest.name);
    }
  }

  private find(name: string, operation: string): Dependency {
    const dependency = this.byName.get(name);
    if (dependency) return dependency;
    const hint = suggest(name, [...this.byName.keys()], MAX_NAMES_IN_A_HINT);
    const fix = `There is no such dependency. ${hint || 'RetryMetricsService.snapshot() lists the known ones.'}`;
    return new Setting(`RetryService.${operation}`, 'the name').reject(name, fix);
  }
}
