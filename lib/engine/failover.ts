import { WriteLog, type Writer } from '../context/writes/write-log.js';
import type { Caller, Dependency } from '../protection/dependency.js';
import { now } from '../time/clock.js';

/** Where a call stands in its list of dependencies, as a job keeps it between two runs. */
export interface FailoverProgress {
  last?: string;
  pinned?: boolean;
}

/** A dead dependency's budget is spent, and a retry may wait for it in vain. Only a refusal is worse. */
const UNPAID = Number.MAX_VALUE;

/** Chooses among a call's dependencies: the first that would admit it, and for a retry the next. */
export class Failover {
  /** Whether the latest choice would be admitted, at once or after a wait. */
  admits = true;
  private names: string[] = [];
  /** That of the latest attempt. */
  private last: string | undefined;
  private readonly pinnedEarlier: string | undefined;
  private readonly keyedWrites = new Map<string, WriteLog>();
  /** By name, the end of each `Retry-After`. */
  private readonly notBefore = new Map<string, number>();
  /** Those that have refused the attempt which is yet to start. */
  private readonly refusers = new Set<string>();

  constructor(
    private readonly call: Writer & Caller,
    { last, pinned }: FailoverProgress = {},
  ) {
    this.last = last;
    this.pinnedEarlier = pinned ? last : undefined;
  }

  get progress(): FailoverProgress {
    const { pin } = this;
    return { last: pin ?? this.last, pinned: pin !== undefined };
  }

  /** The dependency that has seen a key. No other can know the repeat of that write. */
  get pin(): string | undefined {
    for (const [name, { count }] of this.keyedWrites) if (count > 0) return name;
    return this.pinnedEarlier;
  }

  /** The writes to one dependency that only a key makes safe to repeat. */
  keyedWritesTo(name: string): WriteLog {
    const log = this.keyedWrites.get(name) ?? new WriteLog(this.call);
    this.keyedWrites.set(name, log);
    return log;
  }

  choose(list: Dependency[], canPay: (dependency: Dependency) => boolean): Dependency {
    this.names = list.map(({ name }) => name);
    const at = this.names.indexOf(this.last!);
    const inTurn = [...list.slice(at + 1), ...list.slice(0, at + 1)];
    // A timer may fire just before the clock agrees.
    const from = Math.max(now(), Math.min(...inTurn.map(({ name }) => this.readyAt(name))));
    const ready = inTurn.filter(({ name }) => this.readyAt(name) <= from);
    let [best, leastMs] = [ready[0], Infinity];
    for (const each of ready) {
      if (leastMs === 0 || this.refusers.has(each.name)) continue;
      const waitMs = Math.max(each.expectedWaitMs(this.call), canPay(each) ? 0 : UNPAID);
      if (waitMs < leastMs) [best, leastMs] = [each, waitMs];
    }
    this.admits = leastMs < Infinity;
    return best;
  }

  /** Gives what `chooseAgain` does, which will not choose `name`, nor any that has refused before it. */
  passOver(name: string, chooseAgain: () => boolean): boolean {
    this.refusers.add(name);
    const found = this.pin === undefined && chooseAgain();
    if (!found) this.refusers.clear();
    return found;
  }

  started(name: string): void {
    this.last = name;
    this.refusers.clear();
  }

  failed(name: string, retryAfterMs: number | undefined): void {
    if (retryAfterMs !== undefined) this.notBefore.set(name, now() + retryAfterMs);
  }

  /** How long until a dependency that the retry may go to has no `Retry-After` left. */
  get retryAfterMs(): number {
    const { pin } = this;
    const names = pin === undefined ? this.names : [pin];
    return Math.max(0, Math.ceil(Math.min(...names.map((name) => this.readyAt(name))) - now()));
  }

  private readyAt(name: string): number {
    return this.notBefore.get(name) ?? 0;
  }
}
