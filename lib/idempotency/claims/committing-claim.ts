import type { LastCommit } from '../../context/writes/last-commit.js';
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

  /**
   * The mark comes last, so that the row stays free while the work runs. But a transaction that sees a
   * snapshot could not then change a row whose lease has been renewed, so there it comes first.
   */
  async join(transaction: JoinedTransaction): Promise<() => Promise<void>> {
    this.joinsByHand = true;
    const marked = await this.mark(transaction, true);
    return async () => (marked ? undefined : this.markOrFail(transaction));
  }

  /** The module's `transaction` has no callback whose end could be awaited. */
  beforeCommit(client: object): Promise<void> | undefined {
    const { transaction } = this.host.settings;
    if (this.joinsByHand || !transaction) return undefined;
    return (async () => {
      if (transaction()) await this.markOrFail(new JoinedTransaction(client));
    })();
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
    // No renewal is needed now: if the lease is lost after a rollback, the next mark fails.
    const from: [string, string] = [this.text, this.done];
    if (record !== this.text)
      await this.records.replaceOutside({ id: this.id, from, to: record, ttlMs });
    return undefined;
  }

  protected override remove(): Promise<void> {
    if (!this.marked) return super.remove();
    return this.records.replaceOutside({ id: this.id, from: [this.text], to: this.text, ttlMs: 0 });
  }

  private async markOrFail(transaction: JoinedTransaction): Promise<void> {
    if (!(await this.mark(transaction, false))) throw leaseLost();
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
