import { mongoLabels } from '../../classify/columns.js';
import { textField } from '../../classify/field.js';
import { refusalOfLateWrite } from '../../context/refusal.js';
import type { Scope } from '../../context/scope.js';
import { Transaction } from '../../context/writes/transaction.js';
import { noteNoWrite, type WatchedWrite } from '../../context/writes/watched-write.js';
import { beginWrite } from '../../context/writes/write.js';

/**
 * A transaction belongs to a session and outlives a lost connection, and its commit may be sent many
 * times. Until a commit has been sent, any failure is taken for the end of it, as the driver takes it.
 */
export class MongoTransaction extends Transaction {
  /** The commit has reached a connection. */
  commitSent = false;
  private committing = false;
  private wrote = false;

  addWrite(write: WatchedWrite, target: string): void {
    this.wrote = true;
    this.add(write, target);
    if (!this.admit(write.scope)) this.add(beginWrite(this.opener, 'database'), target);
  }

  /** An operation in it has failed, or the app has aborted it. */
  abandon(): void {
    if (!this.committing && !this.commitSent) this.rolledBack();
  }

  /** Gives the reason why the commit must not be sent, if there is one. */
  beginCommit(sender: Scope | undefined): { reason: unknown } | undefined {
    // To ask again for the result of a commit adds no effect.
    if (this.commitSent) return undefined;
    const late = refusalOfLateWrite(this.opener ?? sender);
    if (late) return late;
    // The app has caught a failure and carried on, so writes that were taken back may yet commit.
    if (this.dead && this.wrote) this.add(beginWrite(this.opener ?? sender, 'database'), '');
    this.committing = true;
    return undefined;
  }

  endCommit(error: unknown): void {
    this.committing = false;
    if (!error) return this.mayHaveCommitted();
    this.dead = true;
    // What is written outside any call is not noted, but a call may yet receive this error.
    const mayHaveWritten = this.wrote || !this.opener;
    // Its writes go on counting, unless the commit is sent again and the server says that it has aborted.
    if (mayHaveWritten && this.commitSent && !saysAborted(error)) return;
    this.rolledBack();
    noteNoWrite(error);
  }
}

function saysAborted(error: unknown): boolean {
  const isServers = textField(error, 'name') === 'MongoServerError';
  return isServers && mongoLabels(error).includes('TransientTransactionError');
}
