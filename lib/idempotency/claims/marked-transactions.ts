import type { Transaction } from '../../context/writes/transaction.js';

const TO_SAVEPOINT = /\brollback\s+(?:\w+\s+)?to\b/i;

/** Finds out, from the statements that an instrument sees, which transactions have marked a record done. */
export class MarkedTransactions {
  /** False for one that has since gone back to a savepoint, and so may commit without the mark. */
  private readonly keepsMark = new Map<Transaction, boolean>();
  /** For each mark under way, the transactions in which one has been sent meanwhile. */
  private readonly marking = new Set<Transaction[]>();

  /** `token` is in each statement that sets the mark, and in no other. */
  constructor(private readonly token: string) {}

  /** The one whose `COMMIT` has no answer, if the record can tell of it. It cannot if two may have committed. */
  get inDoubt(): Transaction | undefined {
    for (const each of this.keepsMark.keys()) {
      if (each.state === 'rolledBack') this.keepsMark.delete(each);
    }
    if (this.keepsMark.size !== 1) return undefined;
    const [[transaction, keepsMark]] = this.keepsMark;
    return keepsMark && transaction.state === 'inDoubt' ? transaction : undefined;
  }

  note(sql: string, transaction: Transaction): void {
    if (this.keepsMark.has(transaction) && TO_SAVEPOINT.test(sql)) {
      this.keepsMark.set(transaction, false);
    }
    for (const sentIn of this.marking) if (sql.includes(this.token)) sentIn.push(transaction);
  }

  /** Gives what `mark` does: whether it has set the mark. */
  async watch(mark: () => Promise<boolean>): Promise<boolean> {
    const sentIn: Transaction[] = [];
    this.marking.add(sentIn);
    const marked = await mark().finally(() => this.marking.delete(sentIn));
    if (marked) for (const each of sentIn) this.keepsMark.set(each, true);
    return marked;
  }
}
