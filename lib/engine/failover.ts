import { WriteLog, type Writer } from '../context/writes/write-log.js';
import type { Caller, Dependency } from '../protection/dependency.js';
import { now } from '../time/clock.js';

/** Where a call stands in its list of dependencies, as a job keeps it between two runs. */
export interface FailoverProgress {
  last?: string;
  pinned?: boolean;
}

/** Chooses among a call's dependencies: the first that would admit it, and for a retry the next. */
export class Failover {
  /** Only the dependency that saw a key can know the repeat of its write. */
  readonly keyedWrites: WriteLog;
  names: string[] = [];
  /** That of the latest attempt. */
  private last: string | undefined;
  private readonly wasPinned: boolean;
  /** By name, the end of each `Retry-After`. */
  private readonly notBefore = new Map<string, number>();

  constructor(call: Writer, { last, pinned = false }: FailoverProgress = {}) {
    this.keyedWrites = new WriteLog(call);
    this.last = last;
    this.wasPinned = pinned;
  }

  get progress(): FailoverProgress {
    return { last: this.last, pinned: this.pinned };
  }

  choose(list: Dependency[], caller: Caller): Dependency {
    this.names = list.map(({ name }) => name);
    const at = this.names.indexOf(this.last!);
    if (this.pinned && at >= 0) return list[at];
    const inTurn = [...list.slice(at + 1), ...list.slice(0, at + 1)];
    // A timer may fire just before the clock agrees.
    const from = Math.max(now(), Math.min(...inTurn.map(({ name }) => this.readyAt(name))));
    const ready = inTurn.filter(({ name }) => this.readyAt(name) <= from);
    let queueing: Dependency | undefined;
    for (const each of ready) {
      const outlook = each.outlook(caller);
      if (outlook === 'start') return each;
      if (outlook === 'queue') queueing ??= each;
    }
    return queueing ?? ready[0];
  }

  started(name: string): void {
    this.last = name;
  }

  failed(name: string, retryAfterMs: number | undefined): void {
    if (retryAfterMs !== undefined) this.notBefore.set(name, now() + retryAfterMs);
  }

  /** How long until a dependency that the retry may go to has no `Retry-After` left. */
  get retryAfterMs(): number {
    const names = this.pinned ? [this.last!] : this.names;
    return Math.max(0, Math.ceil(Math.min(...names.map((name) => this.readyAt(name))) - now()));
  }

  private get pinned(): boolean {
    return this.wasPinned || this.keyedWrites.count > 0;
  }

  private readyAt(name: string): number {
    return this.notBefore.get(name) ?? 0;
  }
}
