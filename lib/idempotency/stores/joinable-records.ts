import { runDetached } from '../../context/detached.js';
import { Database, type JoinedTransaction } from '../../transaction/joined-transaction.js';
import { plain, type Change } from '../../transaction/sql.js';
import { SEES_A_SNAPSHOT, type Statements } from './postgres-statements.js';

const MOST_LOST_RACES = 10;

type PoolQuery = (text: string, values?: unknown[]) => Promise<{ record: string | null }[]>;

/** A change of one record, which is made only if it is still one of `from`. */
export interface Replacement {
  id: string;
  from: [string, string?];
  to: string;
  ttlMs: number;
}

/** Repeats a `put` that gives undefined, for a lost race. '' stands for a record that was written. */
export async function untilSettled(
  put: () => Promise<string | undefined>,
): Promise<string | undefined> {
  for (let race = 0; race < MOST_LOST_RACES; race++) {
    const other = await put();
    if (other !== undefined) return other || undefined;
  }
  throw new Error(`Other sessions changed the record ${MOST_LOST_RACES} times in a row`);
}

/** The PostgreSQL store's records, as a user's transaction changes them. */
export class JoinableRecords {
  readonly database = new Database(
    async () => (await this.query(this.statements.identify))[0].record!,
  );

  constructor(
    private readonly statements: Statements,
    private readonly query: PoolQuery,
  ) {}

  /** As the store's `put`. It waits for any other transaction that has put the same record. */
  put(
    transaction: JoinedTransaction,
    id: string,
    record: string,
    ttlMs: number,
  ): Promise<string | undefined> {
    return untilSettled(() =>
      this.run(transaction, this.statements.putJoined, [id, record, record, ttlMs]),
    );
  }

  /** With `onlyInSnapshot`, it does nothing under READ COMMITTED. */
  async replace(
    transaction: JoinedTransaction,
    change: Replacement,
    onlyInSnapshot: boolean = false,
  ): Promise<boolean> {
    const query = this.statements.replace({ when: onlyInSnapshot ? SEES_A_SNAPSHOT : undefined });
    return (await this.run(transaction, query, valuesOf(change))) !== undefined;
  }

  /** Leaves alone a record that an open transaction holds: only its end can say what the record is. */
  replaceUnlessLocked(change: Replacement): Promise<boolean> {
    return this.replaceOutside(change, 'SKIP LOCKED');
  }

  /** For a record that only a commit can have left. Whoever holds it is a duplicate, which soon lets go. */
  replaceCommitted(change: Replacement): Promise<boolean> {
    return this.replaceOutside(change);
  }

  /** The record as it was last committed, even if it is locked or has expired. */
  async read(id: string): Promise<string | undefined> {
    const [row] = await runDetached(() => this.query(this.statements.read, [id]));
    return row?.record ?? undefined;
  }

  private async replaceOutside(change: Replacement, lock?: string): Promise<boolean> {
    const text = plain(this.statements.replace({ lock }));
    return (await runDetached(() => this.query(text, valuesOf(change)))).length > 0;
  }

  // Detached, since a record is no write of the call's.
  private run(
    transaction: JoinedTransaction,
    query: Change,
    values: unknown[],
  ): Promise<string | undefined> {
    return runDetached(() => transaction.run(this.database, query, values));
  }
}

function valuesOf({ id, from: [one, other = one], to, ttlMs }: Replacement): unknown[] {
  return [id, one, to, ttlMs, other];
}
