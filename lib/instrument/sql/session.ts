import { DETACHED } from '../../context/detached.js';
import { refusalOfLateWrite } from '../../context/refusal.js';
import { storage, type Scope } from '../../context/scope.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import { noteOwnFailure, Transaction } from '../../context/writes/transaction.js';
import { noteNoWrite, type WatchedWrite } from '../../context/writes/watched-write.js';
import { beginWrite, type Write } from '../../context/writes/write.js';
import { currentSender } from '../../wire/sender.js';
import { mayBegin, scan, type Scan } from './scan.js';
import type { Dialect } from './tokens.js';

/** Why a statement must not be sent. In place of a `COMMIT`, send a `ROLLBACK` before giving the error. */
export interface Withheld {
  readonly reason: unknown;
  /** Knex would give the connection back to its pool as it is, for the next user to commit. */
  readonly rollback?: Statement;
}

export interface Statement {
  readonly scan: Scan;
  readonly scope: Scope | undefined;
  readonly write: WatchedWrite | undefined;
}

/** What became of a statement that gave an error. */
export type Fate =
  /** It never left. */
  | 'unsent'
  /** The server refused it, and its transaction goes on. */
  | 'refused'
  /** The server refused it, and its transaction can only be rolled back. */
  | 'aborted'
  /** The server refused it, and has rolled its transaction back. */
  | 'rolledBack'
  /** There was no answer, or one that does not say whether it ran. */
  | 'unknown';

const ROLLBACK = scan('ROLLBACK', 'postgres');

/**
 * One connection to an SQL server. An instrument tells it of each statement as it is given, and then
 * of its outcome, in the order in which they were given.
 */
export class SqlSession {
  private transaction: Transaction | undefined = undefined;
  /** The statements that await their outcome, and those of them that may commit. */
  private pending = 0;
  private pendingCommits = 0;
  private closed = false;

  constructor(private readonly dialect: Dialect) {}

  /** Undefined if the statement concerns nobody. */
  begin(sql: string): Statement | Withheld | undefined {
    const scope = currentSender();
    if (!scope && !this.transaction && this.pending === 0 && !mayBegin(sql)) return undefined;
    const found = scan(sql, this.dialect);
    // Code that has lost its context can only be the transaction's opener's.
    const sender =
      scope ?? (storage.getStore() === DETACHED ? undefined : this.transaction?.opener);
    const opener = this.transaction?.opener;
    const late = found.ends === 'commit' && refusalOfLateWrite(opener ?? sender);
    if (late)
      return { ...late, rollback: this.enter({ scan: ROLLBACK, scope: sender, write: undefined }) };
    const writes =
      sender && found.tables.some((name) => !sender.runtime.safeToRepeat.hasTable(name));
    const write = writes ? admitWrite(sender, 'database', found.tables.join()) : undefined;
    if (write && 'reason' in write) return write;
    if (sender) this.transaction?.admit(sender);
    return this.enter({ scan: found, scope: sender, write });
  }

  /**
   * `server` has what the answer says beyond the statement's own text: that a `COMMIT` was turned into
   * a rollback, that a rollback left changes behind, or whether a transaction is open.
   */
  answered(statement: Statement, server: { ended?: Scan['ends']; open?: boolean } = {}): void {
    const { scan, scope, write } = statement;
    write?.done();
    const ended = scan.ends && (server.ended ?? scan.ends);
    this.end(ended ?? (server.open === false ? 'maybe' : undefined));
    if (server.open ?? scan.begins) this.transaction ??= new Transaction(scope);
    // It has been brought back by `ROLLBACK TO`.
    if (this.transaction) this.transaction.dead = false;
    if (!ended) this.join(statement);
    this.leave(statement);
  }

  /** If the connection is gone too, call `close` next. */
  failed(statement: Statement, error: unknown, fate: Fate): void {
    const { scan, scope, write } = statement;
    const { transaction } = this;
    const refused = fate !== 'unsent' && fate !== 'unknown';
    if (fate === 'unsent' || (refused && !scan.compound)) write?.retract();
    if (write) write.failed(error);
    else if (scan.ends !== 'commit' || fate !== 'unknown') noteNoWrite(error);

    if (!scan.ends || fate === 'unsent') {
      this.join(statement);
      if (fate === 'rolledBack') this.end('rollback');
      else if (fate === 'aborted') transaction?.die();
    } else if (scan.ends === 'commit' && (fate === 'aborted' || fate === 'rolledBack')) {
      this.end('rollback');
    } else if (scan.ends === 'rollback') {
      // Whatever became of it, nothing that follows is sure to be a part of this transaction.
      transaction?.die();
    } else {
      if (transaction) transaction.dead = true;
      this.end('maybe');
    }
    if (refused && !transaction) noteOwnFailure(scope);
    this.leave(statement);
  }

  /** The connection has ended, or been reset. The server rolls back what was not committed. */
  close(): void {
    this.closed = true;
    if (this.pendingCommits === 0) this.end('rollback');
    else if (this.transaction) this.transaction.dead = true;
  }

  private enter(statement: Statement): Statement {
    this.pending++;
    if (mayCommit(statement)) this.pendingCommits++;
    return statement;
  }

  private leave(statement: Statement): void {
    this.pending--;
    if (mayCommit(statement)) this.pendingCommits--;
    if (this.closed) this.close();
  }

  private join({ scan, scope, write }: Statement): void {
    const { transaction } = this;
    if (!transaction || !scope) return;
    const writes: Write[] = write && !write.retracted ? [write] : [];
    // Prisma sends a transaction's statements in the context of whoever is first in that tick.
    if (!transaction.admit(scope) && writes.length > 0) {
      writes.push(beginWrite(transaction.opener, 'database'));
    }
    for (const each of writes) transaction.add(each, scan.tables.join());
  }

  private end(how: Scan['ends']): void {
    if (how === 'rollback') this.transaction?.rolledBack();
    else if (how) this.transaction?.mayHaveCommitted();
    if (how) this.transaction = undefined;
  }
}

function mayCommit({ scan }: Statement): boolean {
  return scan.ends === 'commit' || scan.ends === 'maybe';
}
