import type { Scope } from '../../context/scope.js';
import type { Step } from '../../context/writes/last-commit.js';
import type { Transaction } from '../../context/writes/transaction.js';
import { now } from '../../time/clock.js';
import { JoinedTransaction } from '../../transaction/joined-transaction.js';
import { encodeDone, holderOf, isFailure, type StoredResult } from '../record.js';
import type { JoinableRecords, Replacement } from '../stores/joinable-records.js';
import { STAND_IN } from '../stores/postgres-statements.js';
import { leaseLost, type CommitFate, type RecordCommit, type Subject } from './claim.js';
import { LeasedClaim, type ClaimHost } from './leased-claim.js';
import { MarkedTransactions } from './marked-transactions.js';

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 500;

/** For a transactional method that joins a transaction inside itself, whose commit marks the record done. */
export class CommittingClaim extends LeasedClaim implements RecordCommit {
  override readonly lastCommit = this;
  awaited = true;
  fate: CommitFate | undefined = undefined;
  /** From here on the record's row may be locked, or say "done", and only a commit can tell which. */
  private marked = false;
  /** The transaction that took the row's lock before its work. */
  private locker: JoinedTransaction | undefined = undefined;
  private joinsByHand = false;
  /** The outcome is a failure that came before any answer to `COMMIT`, so the mark knows better. */
  private yieldsToMark = false;
  /** Until then a locked row's lease may hide its stand-in, so the outcome is wanted in the row itself. */
  private awaitsRowUntil = 0;
  private hasStandIn = false;
  private readonly done = encodeDone(this.fingerprint);
  private readonly markers = new MarkedTransactions(holderOf(this.done));
  private inquiry: { about: Transaction; ended: Promise<void> } | undefined = undefined;

  constructor(
    host: ClaimHost,
    subject: Subject,
    private readonly records: JoinableRecords,
  ) {
    super(host, subject);
  }

  get joined(): boolean {
    return this.joinsByHand || this.marked;
  }

  async join(transaction: JoinedTransaction): Promise<() => Promise<void>> {
    this.joinsByHand = true;
    await this.markFirst(transaction);
    // Also if it came first: the work may have gone back to a savepoint, or caught an error that aborts it.
    return () => this.markLast(transaction);
  }

  /** The module's `transaction` has no callback whose start and end could be awaited. */
  async before(step: Step, client: object, isOpen: () => boolean): Promise<void> {
    if (this.joinsByHand || !this.host.settings.transaction?.()) return;
    const transaction = new JoinedTransaction(client, isOpen);
    await (step === 'firstWrite' ? this.markFirst(transaction) : this.markLast(transaction));
  }

  note(sql: string, transaction: Transaction): void {
    this.markers.note(sql, transaction);
  }

  async resolveDoubt(scope: Scope): Promise<void> {
    const about = this.awaited ? this.markers.inDoubt : undefined;
    if (about && about !== this.inquiry?.about) {
      this.inquiry = { about, ended: this.inquire(about, scope) };
    }
    await this.inquiry?.ended;
  }

  override finish(outcome: StoredResult): Promise<void> {
    const { fate, markers } = this;
    if (isFailure(outcome)) {
      // A release leaves a commit's mark, so duplicates hear what the commit did, and not of its lost answer.
      if (fate === 'committed' || (fate === 'unknown' && !outcome.unsafeWrite))
        return this.release();
      this.yieldsToMark = fate === 'unknown' || markers.unanswered !== undefined;
    }
    this.awaitsRowUntil = now() + this.host.settings.lease;
    this.awaited = false;
    return super.finish(outcome);
  }

  override release(): Promise<void> {
    this.awaited = false;
    return super.release();
  }

  protected override async put(record: string, ttlMs: number): Promise<string | undefined> {
    if (!this.marked) return this.putUnlessDone(record, ttlMs);
    if (await this.replaceOwn(record, ttlMs)) {
      if (record !== this.text) await this.removeStandIn();
      return undefined;
    }
    const current = await this.records.read(this.id);
    if (current === this.done) return record === this.text ? undefined : this.put(record, ttlMs);
    // Its lease has run out, and the row has been cleared or taken.
    if (current !== this.text) return this.putUnlessDone(record, ttlMs);
    return this.putStandIn(record, ttlMs);
  }

  protected override async remove(): Promise<void> {
    if (!this.marked) return super.remove();
    const { id, text } = this;
    await this.records.replaceUnlessLocked({ id, from: [text], to: text, ttlMs: 0 });
    await this.removeStandIn();
  }

  /** False if an open transaction holds the row, or if the row is no longer this claim's. */
  private async replaceOwn(record: string, ttlMs: number): Promise<boolean> {
    const { id, text, done, records } = this;
    // A renewal is for after a rollback, and must not undo a commit's mark.
    const isRenewal = record === text;
    const keepsMark = isRenewal || this.yieldsToMark;
    const from: Replacement['from'] = keepsMark ? [text] : [text, done];
    if (await records.replaceUnlessLocked({ id, from, to: record, ttlMs })) return true;
    if (isRenewal) return false;
    return records.replaceCommitted({ id, from: [done], to: keepsMark ? done : record, ttlMs });
  }

  /** Without it, a duplicate would wait for the lock, get the key after a rollback, and write again. */
  private async putStandIn(record: string, ttlMs: number): Promise<string | undefined> {
    this.hasStandIn = true;
    const other = await super.put(record, ttlMs, this.id + STAND_IN);
    if (record !== this.text && now() < this.awaitsRowUntil)
      throw new Error('A transaction has locked its record');
    return other;
  }

  private async removeStandIn(): Promise<void> {
    if (this.hasStandIn) await super.remove(this.id + STAND_IN);
  }

  private async putUnlessDone(record: string, ttlMs: number): Promise<string | undefined> {
    const other = await super.put(record, ttlMs);
    return other === this.done ? undefined : other;
  }

  /** A half-dead connection can hold the row for hours, and then commit, so the wait has an end. */
  private async inquire(transaction: Transaction, scope: Scope): Promise<void> {
    const { lease, storeTimeout } = this.host.settings;
    // An event has no caller to come back later, so it waits out a restart of the server.
    const until = now() + (scope.bounds.delivery?.isEvent ? lease : storeTimeout);
    let fate = await this.ask();
    for (let ms = FIRST_PAUSE_MS; fate === 'unknown' && now() < until; ms *= 2) {
      await new Promise((resolve) => setTimeout(resolve, Math.min(ms, LONGEST_PAUSE_MS)));
      if (this.host.closed) break;
      fate = await this.ask();
    }
    this.fate = fate;
    if (fate === 'rolledBack') transaction.rolledBack();
    else if (fate === 'unknown') transaction.leaveTo(scope.operation);
  }

  /** The transaction has the row's lock until it ends. A plain read would not show that it has ended. */
  private async ask(): Promise<CommitFate> {
    const { id, text, done, ttlMs, records, host } = this;
    const holds = (record: string, ttlMs: number): Promise<boolean> =>
      host.commands.send(() =>
        records.replaceUnlessLocked({ id, from: [record], to: record, ttlMs }),
      );
    try {
      if (await holds(done, ttlMs)) return 'committed';
      return (await holds(text, host.settings.lease)) ? 'rolledBack' : 'unknown';
    } catch {
      return 'unknown';
    }
  }

  /**
   * The mark comes last, so that the row stays free while the work runs. But a transaction that sees a
   * snapshot could not then change a row whose lease has been renewed, so there it comes first.
   */
  private async markFirst(transaction: JoinedTransaction): Promise<void> {
    if (this.isLockedBeside(transaction)) return;
    if (await this.mark(transaction, true)) this.locker = transaction;
  }

  private async markLast(transaction: JoinedTransaction): Promise<void> {
    if (this.isLockedBeside(transaction)) return;
    if (!(await this.mark(transaction, false))) throw leaseLost();
  }

  /** A transaction inside the locker's, as for an audit log, would wait for ever. Its commit is not the last. */
  private isLockedBeside({ handle }: JoinedTransaction): boolean {
    return this.locker !== undefined && this.locker.handle !== handle && this.locker.isOpen;
  }

  private async mark(transaction: JoinedTransaction, onlyInSnapshot: boolean): Promise<boolean> {
    const { id, text, done, ttlMs } = this;
    const marked = await this.markers.watch(() =>
      this.records.replace(
        transaction,
        { id, from: [text, done], to: done, ttlMs },
        onlyInSnapshot,
      ),
    );
    this.marked ||= marked;
    return marked;
  }
}
