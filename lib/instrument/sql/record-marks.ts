import { DETACHED } from '../../context/detached.js';
import { storage } from '../../context/scope.js';
import { sentAs } from '../../context/writes/joined-writes.js';
import { lastCommitsIn, type Step } from '../../context/writes/last-commit.js';
import type { Transaction } from '../../context/writes/transaction.js';
import { isWriteIn } from './is-write.js';
import { scanOnce } from './known-scans.js';
import type { Withheld } from './withheld.js';

type Turn = Promise<Withheld | undefined>;

/**
 * A transactional method may open a transaction that only the module's `transaction` tells of. This holds
 * back that connection's statements, in their order, while the method's record is marked done.
 */
export class RecordMarks {
  private written: WeakRef<Transaction> | undefined = undefined;
  private last: Turn | undefined = undefined;

  before(
    sql: string,
    transaction: Transaction,
    client: object,
    isOpen: () => boolean,
  ): Turn | undefined {
    const commits = lastCommitsIn(transaction.opener);
    for (const commit of commits) commit.note(sql, transaction);
    // The mark's own statement is detached, and must not wait for itself.
    if (commits.length === 0 || storage.getStore() === DETACHED) return undefined;
    const step = this.stepOf(sql, transaction);
    if (!step && !this.last) return undefined;
    const mark = async (): Turn => {
      if (!step || transaction.dead) return undefined;
      try {
        for (const commit of commits) await commit.before(step, client, isOpen);
        return undefined;
      } catch (reason) {
        return { reason, rollBack: step === 'commit' };
      }
    };
    const turn = this.last ? this.last.then(mark) : mark();
    // Runs just before the statement is sent, so that no later one can get between.
    void turn.then(() => {
      if (this.last === turn) this.last = undefined;
    });
    return (this.last = turn);
  }

  private stepOf(sql: string, transaction: Transaction): Step | undefined {
    const found = scanOnce(sql, 'postgres');
    const hasWritten = this.written?.deref() === transaction;
    if (found.ends === 'commit') return hasWritten || transaction.hasWrites ? 'commit' : undefined;
    if (hasWritten || !(sentAs.has(sql) || isWriteIn(transaction.opener!, found, sql)))
      return undefined;
    this.written = new WeakRef(transaction);
    return 'firstWrite';
  }
}
