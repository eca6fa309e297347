import { field } from '../../classify/field.js';
import { storage } from '../../context/scope.js';
import { currentSender } from '../../wire/sender.js';
import { driver } from '../driver.js';
import { failUnsent, followOutcome } from '../outcome.js';
import type { AnyMethod, Patches } from '../patch.js';
import type { Command } from './commands.js';
import { patchBuffer } from './mongoose.js';
import { MongoOperation } from './operation.js';
import { MongoTransaction } from './transaction.js';

interface Session {
  /** A new object for each transaction. */
  transaction: object;
  /** The app started it, as it must for a transaction. */
  explicit: boolean;
  inTransaction(): boolean;
  abortTransaction(): Promise<unknown>;
}

/** The driver copies an operation's options to each of its commands, and this key with them. */
const OPERATION = Symbol('nestjs-retryable.operation');

interface Options {
  session?: Session;
  [OPERATION]?: MongoOperation;
}

interface DriverOperation {
  options?: Options;
  session?: Session;
  command?: Command;
  commandName?: string;
}

const transactions = new WeakMap<object, MongoTransaction>();

export const mongodb = driver({
  name: 'mongodb',
  lost: 'Writes to MongoDB are not seen, and may be repeated.',
  files: [
    [/\/mongodb\/lib\/operations\/execute_operation\.js$/, patchOperations],
    [/\/mongodb\/lib\/cmap\/connection\.js$/, patchConnection],
    [/\/mongodb\/lib\/sessions\.js$/, patchSession],
    [/\/mongoose\/lib\/collection\.js$/, patchBuffer],
  ],
});

/** Only here is it known that a failed search for a server came after a write, or after none. */
function patchOperations(patches: Patches, exports: object): void {
  patches.wrap<AnyMethod>(exports, 'executeOperation', (execute, self, args) => {
    const given = args[1] as DriverOperation;
    const operation = patches.tryStep(() => watch(given));
    if (!operation) return execute.apply(self, args);
    return followOutcome(execute, self, args, (error) => {
      operation.end(error);
      if (!error && !operation.sent && !operation.delegates && given.commandName === 'insert')
        patches.fail(new Error("an operation's options do not reach its connection"));
    });
  });
}

function watch(given: DriverOperation): MongoOperation | undefined {
  const transaction = openTransactionOf(given.session);
  // Code that has lost its context can only be the transaction's opener's.
  const scope = storage.getStore() ? currentSender() : transaction?.opener;
  if ((!scope && !transaction) || endsTransaction(given.command)) return undefined;
  const outer = given.options?.[OPERATION];
  if (outer) outer.delegates = true;
  const operation = new MongoOperation(scope, transaction);
  // A copy, as they may be the app's own. One made by a spread slows each query by several percent.
  given.options = Object.assign({}, given.options, { [OPERATION]: operation });
  return operation;
}

/** A write begins here, so one that is still waiting for a server or a connection counts for nothing. */
function patchConnection(patches: Patches, { Connection }: Record<string, Function>): void {
  patches.wrap<AnyMethod>(Connection.prototype, 'command', (send, connection, args) => {
    const [namespace, command, options] = args as [{ db: string }, Command, Options | undefined];
    const operation = options?.[OPERATION];
    if (!operation && !options?.session?.explicit) return send.apply(connection, args);
    const refusal = patches.tryStep(() => {
      if (command.commitTransaction) noteCommitSent(options?.session);
      return operation?.send(command, namespace.db, openTransactionOf(options?.session));
    });
    if (refusal) return failUnsent(args, refusal.reason);
    if (!operation?.write) return send.apply(connection, args);
    return followOutcome(send, connection, args, (error) => error && operation.sendFailed(error));
  });
}

/** `withTransaction` and `endSession` call these too. */
function patchSession(patches: Patches, { ClientSession }: Record<string, Function>): void {
  const { prototype } = ClientSession;
  patches.wrap<AnyMethod<Session>>(prototype, 'startTransaction', (start, session, args) => {
    const result = start.apply(session, args);
    patches.tryStep(() =>
      transactions.set(session.transaction, new MongoTransaction(currentSender())),
    );
    return result;
  });
  patches.wrap<AnyMethod<Session>>(prototype, 'abortTransaction', (abort, session, args) => {
    patches.tryStep(() => openTransactionOf(session)?.abandon());
    return abort.apply(session, args);
  });
  patches.wrap<AnyMethod<Session>>(prototype, 'commitTransaction', (commit, session, args) => {
    const transaction = transactions.get(session.transaction);
    if (!transaction) return commit.apply(session, args);
    const refusal = patches.tryStep(() => transaction.beginCommit(currentSender()));
    if (refusal) return abortInstead(session, refusal.reason);
    return followOutcome(commit, session, args, (error) => transaction.endCommit(error));
  });
}

/** Left open, the transaction would hold its documents against the later attempt for a minute. */
async function abortInstead(session: Session, cause: unknown): Promise<never> {
  await session.abortTransaction().catch(() => {});
  const error = new Error('This transaction was aborted: a later attempt has begun', { cause });
  // `withTransaction` asks this of any error from a commit.
  throw Object.assign(error, { hasErrorLabel: () => false });
}

function openTransactionOf(session: Session | undefined): MongoTransaction | undefined {
  // A `session` that is none is for the driver to reject.
  return session?.inTransaction?.() ? transactions.get(session.transaction) : undefined;
}

function noteCommitSent(session: Session | undefined): void {
  const transaction = session && transactions.get(session.transaction);
  if (transaction) transaction.commitSent = true;
}

function endsTransaction(command: unknown): boolean {
  return Boolean(field(command, 'commitTransaction') ?? field(command, 'abortTransaction'));
}
