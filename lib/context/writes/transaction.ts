import type { Scope } from '../scope.js';
import { trafficOf } from './traffic.js';
import { WatchedWrite } from './watched-write.js';
import { logOf, type TransactionState, type Writer } from './write-log.js';
import { beginWrite, type Write } from './write.js';

/**
 * A database transaction, from its first statement. Its *owners* are the scope that opened it and those
 * above, whose repeat would open a new one. Any other call that runs a statement in it is a *guest*.
 */
export class Transaction {
  /** It can no longer commit, so a guest's repeat would fail, or run outside it. */
  dead = false;
  /** It is in doubt from its `COMMIT` until the answer, which may never come. Not kept up for MongoDB. */
  state: TransactionState = 'open';
  /** An attempt that times out with its transaction open may yet write and commit. */
  private readonly opening: Write | undefined;
  /** By target, so that a long transaction does not keep an entry for each row. */
  private readonly writes = new Map<string, Write[]>();
  private owners: Set<Scope> | undefined = undefined;

  constructor(
    readonly opener: Scope | undefined,
    readOnly: boolean = false,
  ) {
    this.opening = readOnly ? undefined : beginWrite(opener, 'transaction');
  }

  get hasWrites(): boolean {
    return this.writes.size > 0;
  }

  /** Notes a statement from `scope`. False if that is neither the opener nor beneath it. */
  admit(scope: Scope | undefined): boolean {
    if (scope === this.opener) return true;
    const owners = (this.owners ??= new Set(chainOf(this.opener)));
    for (const each of chainOf(scope)) {
      if (owners.has(each)) return each === this.opener || this.opener!.ended;
      const log = logOf(each.operation);
      if (!log.guestOf?.dead) log.guestOf = this;
    }
    return this.opener === undefined;
  }

  /** A rollback takes the write back. */
  add(write: Write | WatchedWrite, target: string): void {
    const writes = this.writes.get(target) ?? [];
    this.writes.set(target, writes);
    // The first stays, as the one that cannot be taken for another call's.
    const last = writes.length > 1 ? writes.at(-1) : undefined;
    if (last && !('stray' in last && last.stray) && write.covers(last)) writes.pop()!.retract();
    writes.push(write);
  }

  /** A failed statement has aborted it. Its owners may retry a conflict. */
  die(): void {
    this.dead = true;
    noteOwnFailure(this.opener);
  }

  /** Its connection has ended. */
  lose(): void {
    this.dead = true;
    if (this.opener) trafficOf(this.opener).lostTransaction = true;
  }

  /** By `ROLLBACK`, by the server, or by a connection that was lost before `COMMIT` arrived. */
  rolledBack(): void {
    this.state = 'rolledBack';
    this.die();
    for (const writes of this.writes.values()) for (const write of writes) write.retract();
    this.mayHaveCommitted();
  }

  /** Its writes go on counting, also for any call that receives `error`, that of a lost `COMMIT`. */
  mayHaveCommitted(error?: unknown): void {
    for (const writes of error ? this.writes.values() : []) {
      for (const write of writes) if (write instanceof WatchedWrite) write.ledTo(error);
    }
    // An idempotency record may yet show that it has not.
    if (this.state !== 'inDoubt') this.writes.clear();
    this.opening?.retract();
  }

  /** Its writes no longer count for `record`, which is a part of the commit, and so allows no second one. */
  leaveTo(record: Writer): void {
    this.opening?.excuse(record);
    for (const writes of this.writes.values()) for (const write of writes) write.excuse(record);
  }
}

/** What has failed in `scope` was a whole transaction, or a statement outside any. */
export function noteOwnFailure(scope: Scope | undefined): void {
  for (const each of chainOf(scope)) trafficOf(each).ownsFailure = true;
}

/** TypeORM fails such a transaction's statements by itself, so that no guest is seen to be one. */
export function inLostTransaction(scope: Scope | undefined): boolean {
  for (; scope; scope = scope.above) if (scope.traffic?.lostTransaction) return true;
  return false;
}

function* chainOf(scope: Scope | undefined): Iterable<Scope> {
  for (; scope; scope = scope.parent) yield scope;
}
