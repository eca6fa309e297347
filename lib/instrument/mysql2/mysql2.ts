import type { EventEmitter } from 'node:events';
import { field, numberField, textField } from '../../classify/field.js';
import { noteNoWrite } from '../../context/writes/watched-write.js';
import { driver, inThisScope, keepContext } from '../driver.js';
import { ignoreErrors, spyOnEvents, type AnyMethod, type Patches } from '../patch.js';
import { SqlSessions, type Answer, type Fate, type Statement } from '../sql/session.js';
import type { Withheld } from '../sql/withheld.js';

interface Connection {
  /** That of the last answer. Older versions have it only in the result of a write. */
  serverStatus?: number;
  query(sql: string, callback: () => void): void;
}

interface Command extends EventEmitter {
  onResult?: AnyMethod;
  sql?: unknown;
  /** An `execute` gets it once the server has prepared its text. */
  statement?: { query: string };
  _executeOptions?: { sql?: string };
  /** For each result, its rows or else its header. */
  _rows?: unknown[];
}

type AddCommand = (this: Connection, command: Command) => unknown;

const [IN_TRANSACTION, AUTOCOMMIT] = [1, 2];
const KILLED = 1927;
const ROLLS_BACK = ['ResetConnection', 'ChangeUser', 'Quit'];

/** By a server's error number. Any other refuses the statement alone. */
const FATES: Record<number, Fate | undefined> = {
  1213: 'rolledBack', // A deadlock
  3101: 'rolledBack', // A conflict in group replication
  // Whether these roll back depends on the server's version and settings.
  1020: 'aborted', // A row has changed since the snapshot
  1205: 'aborted', // A lock wait timeout
  1206: 'aborted', // No memory for locks
  1180: 'unknown', // An error during the commit
  [KILLED]: 'unknown',
};

const sessions = new SqlSessions<Connection>('mysql');

export const mysql2 = driver({
  name: 'mysql2',
  lost: 'Writes to MySQL and MariaDB are not seen, and may be repeated.',
  files: [
    [/\/mysql2\/lib\/(?:base\/)?connection\.js$/, patchConnection],
    [/\/mysql2\/lib\/(?:base\/)?pool\.js$/, patchPool],
  ],
});

/** Since 3.12 the classes outside `base/` only extend those in it. */
function isBase(prototype: object): boolean {
  return Object.getPrototypeOf(prototype).constructor.name === 'EventEmitter';
}

function patchPool(patches: Patches, { prototype }: { prototype: object }): void {
  if (isBase(prototype)) keepContext(patches, prototype, 'getConnection');
}

function patchConnection(patches: Patches, { prototype }: { prototype: object }): void {
  if (!isBase(prototype)) return;
  patches.wrap<AddCommand>(prototype, 'addCommand', (add, connection, [command]) => {
    const begun = patches.tryStep(() => watch(connection, command));
    return begun && 'reason' in begun
      ? withhold(connection, command, begun)
      : add.call(connection, command);
  });
  // It takes the place of `addCommand` once the connection has ended.
  patches.wrap<AddCommand>(prototype, '_addCommandClosedState', (refuse, connection, [command]) => {
    patches.tryStep(() => sessions.get(connection)?.turnAway());
    return refuse.call(connection, command);
  });
  // The first fails the commands that have a callback, and then calls the second.
  patches.wrap<AnyMethod<Connection>>(prototype, '_notifyError', (notify, connection, args) => {
    patches.tryStep(() => sessions.get(connection)?.close());
    // As when it could not connect. A statement that gets this error says more.
    noteNoWrite(args[0]);
    return notify.apply(connection, args);
  });
  patches.wrap<AnyMethod<Connection>>(prototype, 'close', (close, connection, args) => {
    patches.tryStep(() => sessions.get(connection)?.abandon());
    return close.apply(connection, args);
  });
}

function watch(connection: Connection, command: Command): Statement | Withheld | undefined {
  // The user's code would otherwise run in the context of the socket.
  if (command.onResult) command.onResult = inThisScope(command.onResult);
  else command.emit = inThisScope(command.emit.bind(command));
  const sql = sqlOf(command);
  if (typeof sql !== 'string') return undefined;
  // Where it is not known, any statement may be opening a transaction.
  const autocommit = ((connection.serverStatus ?? 0) & AUTOCOMMIT) !== 0;
  const begun = sessions.of(connection).begin(sql, autocommit);
  if (begun && !('reason' in begun)) follow(connection, command, begun);
  return begun;
}

function sqlOf(command: Command): unknown {
  const sql = command.statement?.query ?? command._executeOptions?.sql ?? command.sql;
  return sql ?? (ROLLS_BACK.includes(command.constructor.name) ? 'ROLLBACK' : undefined);
}

/** An error reaches the callback at once, and a result a tick after the event `end`. */
function follow(connection: Connection, command: Command, statement: Statement): void {
  const session = sessions.of(connection);
  const fail = (error: unknown): void => {
    // The socket closes a moment later, when the method may already have failed.
    if (field(error, 'errno') === KILLED) session.close();
    session.failed(statement, error, isUnprepared(command) ? 'unsent' : fateOf(error));
  };
  const end = (): void => {
    if (isUnprepared(command)) fail(undefined);
    else session.answered(statement, answerTo(command, statement, connection));
  };
  const { onResult } = command;
  if (!onResult) {
    return spyOnEvents(command, (event, error) => {
      if (event === 'error') fail(error);
      else if (event === 'end') end();
    });
  }
  command.on('end', () => ignoreErrors(end));
  command.onResult = function (this: unknown, ...args: unknown[]): unknown {
    if (args[0]) ignoreErrors(() => fail(args[0]));
    return onResult.apply(this, args);
  };
}

function isUnprepared({ _executeOptions, statement }: Command): boolean {
  return _executeOptions !== undefined && !statement;
}

function answerTo({ _rows }: Command, { scan }: Statement, connection: Connection): Answer {
  if (!_rows) return {};
  const header = _rows.at(-1);
  const status = connection.serverStatus ?? numberField(header, 'serverStatus');
  // The warning of a rollback is that it could not undo a change to a table such as MyISAM's.
  const leftChanges = scan.ends === 'rollback' && field(header, 'warningStatus');
  return {
    ended: leftChanges ? 'maybe' : undefined,
    open: status === undefined ? undefined : (status & IN_TRANSACTION) !== 0,
  };
}

function fateOf(error: unknown): Fate {
  const [errno, state] = [numberField(error, 'errno') ?? 0, textField(error, 'sqlState')];
  // A proxy passes on its own client's errors, such as a lost connection, with numbers from 2000.
  const isServers = errno >= 1000 && (errno < 2000 || errno >= 3000) && errno < 9000;
  return isServers && !/^(?:08|40003)/.test(state) ? (FATES[errno] ?? 'refused') : 'unknown';
}

/** Fails as a command does that the server refuses. A pool frees its connection at `end`. */
function withhold(connection: Connection, command: Command, withheld: Withheld): Command {
  const fail = (): void => {
    if (command.onResult) command.onResult(withheld.reason);
    else command.emit('error', withheld.reason);
    command.emit('end');
  };
  if (withheld.rollBack) connection.query('ROLLBACK', fail);
  else process.nextTick(fail);
  return command;
}
