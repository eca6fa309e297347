import type { LastCommit, Step } from '../../context/writes/last-commit.js';
import { JoinedTransaction } from '../../transaction/joined-transaction.js';
import { encodeDone, type StoredResult } from '../record.js';
import type { JoinableRecords } from '../stores/joinable-records.js';
import { leaseLost, type Subject } from './claim.js';
import { LeasedClaim, type ClaimHost } from './leased-claim.js';

/** For a transactional method that joins a transaction inside itself, whose commit marks the record done. */
export class CommittingClaim extends LeasedClaim implements LastCommit {
  override readonly lastCommit = this;
  awaited = true;
  /** From here on the record's row may be locked, or say "done", and only a commit can tell which. */
  private marked = false;
  /** The transaction that took the row's lock before its work. */
  private locker: JoinedTransaction | undefined = undefined;
  private joinsByHand = false;
  private readonly done = encodeDone(this.fingerprint);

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
    return async () => (this.locker === transaction ? undefined : this.markLast(transaction));
  }

  /** The module's `transaction` has no callback whose start and end could be awaited. */
  async before(step: Step, client: object, isOpen: () => boolean): Promise<void> {
    if (this.joinsByHand || !this.host.settings.transaction?.()) return;
    const transaction = new JoinedTransaction(client, isOpen);
    await (step === 'firstWrite' ? this.markFirst(transaction) : this.markLast(transaction));
  }

  override finish(outcome: StoredResult): Promise<void> {
    this.awaited = false;
    return super.finish(outcome);
  }

  override release(): Promise<void> {
    this.awaited = false;
    return super.release();
  }

  protected override async put(record: string, ttlMs: number): Promise<string | undefined> {
    if (!this.marked) {
      const other = await super.put(record, ttlMs);
      return other === this.done ? undefined : other;
    }
    const { id, text, done, records } = this;
    // A renewal is for after a rollback, and must not undo a commit's mark.
    const isRenewal = record === text;
    const change = { id, to: record, ttlMs };
    if (await records.replaceUnlessLocked({ ...change, from: isRenewal ? [text] : [text, done] }))
      return undefined;
    if (!isRenewal) await records.replaceCommitted({ ...change, from: [done] });
    return undefined;
  }

  protected override async remove(): Promise<void> {
    if (!this.marked) return super.remove();
    const { id, text } = this;
    await this.records.replaceUnlessLocked({ id, from: [text], to: text, ttlMs: 0 });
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
    const marked = await this.records.replace(
      transaction,
      { id, from: [text, done], to: done, ttlMs },
      onlyInSnapshot,
    );
    this.marked ||= marked;
    return marked;
  }
}
