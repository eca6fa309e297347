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

  /** The one that may commit, or may have with no answer. None if the mark could be another's. */
  get unanswered(): Transaction | undefined {
    const [only, other] = [...this.keepsMark.keys()].filter(({ state }) => state !== 'rolledBack');
    return other || only?.state === 'committed' ? undefined : only;
  }

  /** The one whose `COMMIT` has no answer, if the record can tell either fate of it. */
  get inDoubt(): Transaction | undefined {
    const { unanswered } = this;
    return unanswered?.state === 'inDoubt' && this.keepsMark.get(unanswered)
      ? unanswered
      : undefined;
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
