import type { JoinedTransaction } from '../../transaction/joined-transaction.js';
import { encodeDone, encodeResult, isFailure, type StoredResult } from '../record.js';
import type { JoinableRecords, Replacement } from '../stores/joinable-records.js';
import { Claim, type Subject } from './claim.js';
import type { ClaimHost } from './leased-claim.js';

/**
 * For a transactional method that is called inside a transaction. Its record is there only if that
 * commits, so it says "done" from the start, and needs no lease: a duplicate waits for the row's lock.
 */
export class JoinedClaim extends Claim {
  override readonly commitsAfterMethod = true;
  private readonly done = encodeDone(this.fingerprint);

  constructor(
    private readonly host: ClaimHost,
    subject: Subject,
    private readonly records: JoinableRecords,
    private readonly transaction: JoinedTransaction,
  ) {
    super(subject);
  }

  /** An error, such as a serialization failure, is the transaction's, and goes to its owner as it is. */
  take(): Promise<string | undefined> {
    const { transaction, records, id, done, ttlMs } = this;
    return transaction.hold(() => records.put(transaction, id, done, ttlMs));
  }

  async finish(outcome: StoredResult): Promise<void> {
    if (outcome.state === 'notStored') return;
    // The handler has succeeded, so this tells of a later fault, such as a lost `COMMIT` that no instrument saw.
    if (outcome.state === 'responded' && outcome.status >= 500 && !isFailure(outcome)) return;
    try {
      await this.replace(encodeResult(this.fingerprint, outcome), this.ttlMs);
    } catch (error) {
      // That has aborted the transaction, whose `COMMIT` would now roll back without a word.
      if (outcome.state === 'returned') throw error;
      const failed = outcome.state === 'threw' || outcome.failed;
      if (!failed) this.host.log.report(`${this.name} could not store its response`, error);
    }
  }

  /** It fails if the transaction has, which takes the record with it. */
  release(): Promise<void> {
    return this.replace(this.done, 0).catch(() => {});
  }

  /** A route's response is made after the transaction around it has ended. */
  private async replace(to: string, ttlMs: number): Promise<void> {
    const { transaction, records } = this;
    const change: Replacement = { id: this.id, from: [this.done], to, ttlMs };
    if (transaction.isOpen) await transaction.hold(() => records.replace(transaction, change));
    else await records.replaceCommitted(change);
  }
}
