import { mongoLabels } from '../../classify/columns.js';
import { field, textField } from '../../classify/field.js';
import type { Scope } from '../../context/scope.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import { noteOwnFailure } from '../../context/writes/transaction.js';
import { noteNoWrite, type WatchedWrite } from '../../context/writes/watched-write.js';
import { changeBy, type Command } from './commands.js';
import type { MongoTransaction } from './transaction.js';

/** After these the write may have been applied: an interruption, a timeout, a router's lost connection. */
const SAYS_NOTHING = new Set([
  1, 6, 7, 50, 64, 79, 89, 91, 100, 189, 202, 262, 9001, 11600, 11601, 11602,
]);

/**
 * One operation of the driver's, from the search for a server to its outcome. The driver may send its
 * command several times, which the server applies once, so it is one write.
 */
export class MongoOperation {
  /** A command of its has reached a connection. */
  sent = false;
  /** It runs other operations, as `insertMany` does before driver 6.19. They know what was written. */
  delegates = false;
  write: WatchedWrite | undefined = undefined;
  private single = false;
  /** How often its write was sent and not refused. */
  private unrefused = 0;

  constructor(
    private readonly scope: Scope | undefined,
    private transaction: MongoTransaction | undefined,
  ) {
    if (scope) transaction?.admit(scope);
  }

  /**
   * Gives the reason why the command must not be sent, if there is one. `transaction` may have ended
   * while the operation waited for its connection, and the driver then sends the command outside it.
   */
  send(
    command: Command,
    database: string,
    transaction: MongoTransaction | undefined,
  ): { reason: unknown } | undefined {
    this.sent = true;
    this.transaction = transaction;
    const refusal = this.write ? undefined : this.beginWrite(command, database);
    if (this.write) this.unrefused++;
    return refusal;
  }

  /** One sending of its write has failed. The driver may try again. */
  sendFailed(error: unknown): void {
    if (this.showsNoEffect(error)) this.unrefused--;
  }

  end(error: unknown): void {
    const { write, transaction } = this;
    if (!error) return write?.done();
    // An error with an index is one of the `writeErrors`, which come in a successful reply.
    if (field(error, 'index') !== undefined) this.sendFailed(error);
    if (transaction) transaction.abandon();
    else if (isRefusal(error)) noteOwnFailure(this.scope);
    if (write && !transaction && this.unrefused === 0) write.hadNoEffect(error);
    else if (write) write.failed(error);
    else if (!this.delegates) noteNoWrite(error);
  }

  private beginWrite(command: Command, database: string): { reason: unknown } | undefined {
    const { scope } = this;
    const change = scope && changeBy(command, database);
    if (!change) return undefined;
    const { collections, single } = change;
    const isSafe = (name: string): boolean => scope.runtime.safeToRepeat.hasTable(name);
    if (collections.length > 0 && collections.every(isSafe)) return undefined;
    const target = collections.join();
    const write = admitWrite(scope, 'database', target);
    if ('reason' in write) return write;
    this.write = write;
    this.single = single;
    this.transaction?.addWrite(write, target);
    return undefined;
  }

  private showsNoEffect(error: unknown): boolean {
    return (this.single && isRefusal(error)) || mongoLabels(error).includes('NoWritesPerformed');
  }
}

function isRefusal(error: unknown): boolean {
  const isServers = textField(error, 'name') === 'MongoServerError';
  return isServers && !SAYS_NOTHING.has(Number(field(error, 'code')));
}
