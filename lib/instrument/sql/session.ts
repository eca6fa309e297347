import { DETACHED } from '../../context/detached.js';
import { refusalOfLateWrite } from '../../context/refusal.js';
import { storage, type Scope } from '../../context/scope.js';
import { sentAs } from '../../context/writes/joined-writes.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import { noteOwnFailure, Transaction } from '../../context/writes/transaction.js';
import { noteNoWrite, type WatchedWrite } from '../../context/writes/watched-write.js';
import { beginWrite, type Write } from '../../context/writes/write.js';
import { currentSender } from '../../wire/sender.js';
import { RecordMarks } from './record-marks.js';
import { isWriteIn } from './is-write.js';
import { scanOnce } from './known-scans.js';
import { mayBegin, type Scan } from './scan.js';
import type { Dialect } from './tokens.js';
import type { Withheld } from './withheld.js';

export interface Statement {
  readonly scan: Scan;
  readonly scope: Scope | undefined;
  readonly write: WatchedWrite | undefined;
  /** The deferred call that it stores. */
  readonly job: Write | undefined;
}

/** What an answer says beyond the statement's own text. */
export interface Answer {
  /** A `COMMIT` was turned into a rollback, or a rollback left changes behind. */
  readonly ended?: Scan['ends'];
  /** Whether a transaction is now open. */
  readonly open?: boolean;
}

/** What became of a statement that gave an error. */
export type Fate =
  /** It never reached the server. */
  | 'unsent'
  /** The server refused it, and its transaction goes on. */
  | 'refused'
  /** The server refused it, and its transaction may be past saving. */
  | 'aborted'
  /** The server refused it, and has rolled its transaction back. */
  | 'rolledBack'
  /** There was no answer, or one that does not say whether it ran. */
  | 'unknown';

/**
 * One connection to an SQL server. An instrument tells it of each statement as it is given, and then
 * of its outcome, in the order in which they were given. Only the first outcome counts.
 */
class SqlSession {
  private transaction: Transaction | undefined = undefined;
  /** Until the next answer: a transaction that may have been committed, or may go on, as after `CALL`. */
  private unsure: Transaction | undefined = undefined;
  private readonly pending = new Set<Statement>();
  private readonly marks = new RecordMarks();
  private closed = false;

  constructor(private readonly dialect: Dialect) {}

  /** Undefined if the statement concerns nobody. Without `autocommit`, any opens a transaction. */
  begin(sql: string, autocommit: boolean = true): Statement | Withheld | undefined {
    const { transaction } = this;
    const sender = currentSender();
    const idle = !transaction && !this.unsure && this.pending.size === 0;
    if (!sender && idle && autocommit && !mayBegin(sql)) return undefined;
    const found = scanOnce(sql, this.dialect);
    // Code that has lost its context can only be the transaction's opener's.
    const scope = sender ?? (storage.getStore() === DETACHED ? undefined : transaction?.opener);
    const late = found.ends === 'commit' && refusalOfLateWrite(transaction?.opener ?? scope);
    if (late) return { reason: late.reason, rollBack: true };
    const writes = scope && isWriteIn(scope, found, sql);
    const write = writes ? admitWrite(scope, 'database', found.tables.join()) : undefined;
    if (write && 'reason' in write) return write;
    if (scope) transaction?.admit(scope);
    if (transaction && found.ends === 'commit') transaction.state = 'inDoubt';
    const statement = {
      scan: found,
      scope,
      write,
      job: sentAs.size > 0 ? sentAs.get(sql) : undefined,
    };
    this.pending.add(statement);
    return statement;
  }

  /**
   * If idempotency records are to be marked done before `sql`, has that done through `client`. Gives
   * what `sql` must wait for, which is also any such work for an earlier statement.
   */
  markRecordsBefore(sql: string, client: object): Promise<Withheld | undefined> | undefined {
    const { transaction } = this;
    if (!transaction) return undefined;
    const isOpen = (): boolean => this.transaction === transaction && !this.closed;
    return this.marks.before(sql, transaction, client, isOpen);
  }

  answered(statement: Statement, answer: Answer): void {
    if (!this.pending.delete(statement)) return;
    const { scan, scope, write } = statement;
    write?.done();
    const ended = scan.ends && (answer.ended ?? scan.ends);
    if (ended || answer.open === false) this.end(ended ?? 'maybe');
    if (answer.open ?? scan.begins) {
      this.transaction ??= new Transaction(
        this.unsure && !scan.begins ? this.unsure.opener : scope,
        scan.readOnly,
      );
    }
    this.unsure = undefined;
    // It has been brought back by `ROLLBACK TO`.
    if (this.transaction) this.transaction.dead = false;
    if (!ended) this.join(statement);
    if (this.closed) this.close();
  }

  /** If the connection is gone too, call `close` first. */
  failed(statement: Statement, error: unknown, fate: Fate): void {
    if (!this.pending.delete(statement)) return;
    const { scan, scope, write } = statement;
    const refused = fate !== 'unsent' && fate !== 'unknown';
    if (fate === 'unsent' || (refused && !scan.compound)) write?.retract();
    if (write) write.failed(error);
    else noteNoWrite(error);
    if (refused && !this.transaction && !this.unsure) noteOwnFailure(scope);

    if (!scan.ends || fate === 'unsent') {
      this.join(statement);
      if (fate === 'rolledBack') this.end('rollback');
      else if (fate === 'aborted') this.transaction?.die();
    } else if (this.isUndone(scan, fate)) {
      this.end('rollback');
    } else {
      // So too for a `ROLLBACK` that timed out: it may never be sent, and the next user may commit.
      if (this.transaction) this.transaction.dead = true;
      this.end('maybe', error);
    }
    if (this.closed) this.close();
  }

  /**
   * The connection has ended, so the server rolls back, unless a pending statement has committed.
   * The dead transaction stays, to tell whoever goes on using the connection that it is a guest.
   */
  close(): void {
    this.closed = true;
    this.transaction?.lose();
    if (this.pending.size === 0) this.transaction?.rolledBack();
  }

  /** As `close`, for a driver that does not then fail each pending statement. */
  abandon(): void {
    this.close();
    for (const statement of this.pending) this.failed(statement, undefined, 'unknown');
  }

  /** For a statement that the driver turns away, since the connection has ended. */
  turnAway(): void {
    this.transaction?.admit(currentSender());
  }

  /** For a statement that was to end the transaction, and has failed. */
  private isUndone({ ends }: Scan, fate: Fate): boolean {
    if (ends === 'rollback') return this.closed;
    return ends === 'commit' && (fate === 'aborted' || fate === 'rolledBack');
  }

  private join({ scan, scope, write, job }: Statement): void {
    const { transaction } = this;
    if (!transaction || !scope) return;
    const beneathOpener = transaction.admit(scope);
    if (job) transaction.add(job, 'a job');
    if (!write || write.retracted) return;
    const target = scan.tables.join();
    transaction.add(write, target);
    // A limiter or a batcher may have sent the opener's statement in another call's context.
    if (!beneathOpener) transaction.add(beginWrite(transaction.opener, 'database'), target);
  }

  private end(how: NonNullable<Scan['ends']>, error?: unknown): void {
    if (how === 'commit' && this.transaction) this.transaction.state = 'committed';
    if (how === 'rollback') this.transaction?.rolledBack();
    else this.transaction?.mayHaveCommitted(error);
    this.unsure = how === 'maybe' ? (this.transaction ?? this.unsure) : undefined;
    this.transaction = undefined;
  }
}

/** Gives each connection of a driver its session, at its first statement. */
export class SqlSessions<Connection extends object> extends WeakMap<Connection, SqlSession> {
  constructor(private readonly dialect: Dialect) {
    super();
  }

  of(connection: Connection): SqlSession {
    let session = this.get(connection);
    if (!session) this.set(connection, (session = new SqlSession(this.dialect)));
    return session;
  }
}
