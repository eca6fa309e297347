import { field, isObject, textField } from '../../classify/field.js';
import { driver, inThisScope, keepContext } from '../driver.js';
import { ignoreErrors, wrapOwn, type AnyMethod, type Patches } from '../patch.js';
import { SqlSession, type Fate, type Statement, type Withheld } from '../sql/session.js';

interface Client {
  connection: { parsedStatements?: Record<string, string> };
  _queryable: boolean;
  _ending: boolean;
}

type Query = AnyMethod<Client>;
type Callback = (error: unknown, result?: unknown) => unknown;

/** After these, the statement may have been committed: a lost or ended session, or a server's own fault. */
const SAYS_NOTHING = /^(?:08|57P|58|XX|40003)/;

const sessions = new WeakMap<Client, SqlSession>();

export const pg = driver({
  name: 'pg',
  lost: 'Writes to PostgreSQL are not seen, and may be repeated.',
  files: [
    [/\/pg\/lib\/client\.js$/, patchClient],
    [
      /\/pg-pool\/index\.js$/,
      (patches, { prototype }) => keepContext(patches, prototype, 'connect'),
    ],
  ],
});

function patchClient(patches: Patches, { prototype }: { prototype: object }): void {
  patches.wrap<Query>(prototype, 'query', (query, client, args) => {
    const sql = ignoreErrors(() => sqlOf(client, args[0]));
    const begun =
      sql === undefined ? undefined : patches.tryStep(() => sessionOf(client).begin(sql));
    if (!begun) return query.apply(client, withCallback(args, inThisScope));
    return 'reason' in begun
      ? withhold(query, client, args, begun)
      : send(query, client, args, begun);
  });
  // Called when the connection fails or ends, before anyone is told.
  patches.wrap<Query>(prototype, '_errorAllQueries', (failAll, client, args) => {
    patches.tryStep(() => sessions.get(client)?.close());
    return failAll.apply(client, args);
  });
}

function sessionOf(client: Client): SqlSession {
  let session = sessions.get(client);
  if (!session) sessions.set(client, (session = new SqlSession('postgres')));
  return session;
}

/** A prepared statement may be run by its name alone, and pg-query-stream keeps its text in a cursor. */
function sqlOf({ connection }: Client, config: unknown): string | undefined {
  if (typeof config === 'string') return config;
  const text = field(config, 'text') ?? field(field(config, 'cursor'), 'text');
  if (typeof text === 'string') return text;
  const name = field(config, 'name');
  const prepared = typeof name === 'string' ? connection.parsedStatements?.[name] : undefined;
  return prepared ?? (name === undefined && !isSubmittable(config) ? undefined : 'EXECUTE');
}

function send(query: Query, client: Client, args: unknown[], statement: Statement): unknown {
  const unsent = !client._queryable || client._ending;
  let told = false;
  const tell = (error: unknown, result?: unknown, fate?: Fate): void => {
    if (told) return;
    told = true;
    const session = sessionOf(client);
    // The `COMMIT` of an aborted transaction succeeds, as a rollback.
    const ended = field(result, 'command') === 'ROLLBACK' ? 'rollback' : undefined;
    if (!error) return session.answered(statement, { ended });
    session.failed(statement, error, fate ?? (unsent ? 'unsent' : fateOf(error)));
    // The socket closes a moment later, when the method may already have failed.
    if (/^(?:FATAL|PANIC)$/.test(textField(error, 'severity'))) session.close();
  };
  const note: Callback = (error, result) => ignoreErrors(() => tell(error, result));
  const noting = (callback: Callback): Callback =>
    inThisScope((error, result) => {
      note(error, result);
      return callback(error, result);
    });
  try {
    if (isSubmittable(args[0])) followSubmittable(args[0], note);
    const changed = withCallback(args, noting);
    const result = query.apply(client, changed);
    if (changed !== args || isSubmittable(args[0])) return result;
    return (result as Promise<unknown>).then(
      (rows) => (note(undefined, rows), rows),
      (error: unknown) => {
        note(error);
        throw error;
      },
    );
  } catch (error) {
    ignoreErrors(() => tell(error, undefined, 'unsent'));
    throw error;
  }
}

function fateOf(error: unknown): Fate {
  const isServers = typeof field(error, 'severity') === 'string';
  const fatal = /^(?:FATAL|PANIC)$/.test(textField(error, 'severity'));
  return isServers && !fatal && !SAYS_NOTHING.test(textField(error, 'code'))
    ? 'aborted'
    : 'unknown';
}

/** A cursor, a `COPY` stream or a `Query` of the user's own. */
function isSubmittable(config: unknown): config is object {
  return typeof field(config, 'submit') === 'function';
}

function followSubmittable(query: object, note: Callback): void {
  wrapOwn(query, 'handleError', (handle, _, args) => (note(args[0]), handle.apply(query, args)));
  wrapOwn(
    query,
    'handleReadyForQuery',
    (handle, _, args) => (note(undefined), handle.apply(query, args)),
  );
}

/** `args` itself if there is no callback. It may follow the values, stand for them, or be in the config. */
function withCallback(args: unknown[], wrap: (callback: Callback) => Callback): unknown[] {
  const at = args.findLastIndex((arg) => typeof arg === 'function');
  if (at > 0) return args.with(at, wrap(args[at] as Callback));
  const [config] = args;
  const callback = isSubmittable(config) ? undefined : field(config, 'callback');
  if (typeof callback !== 'function' || !isObject(config)) return args;
  return args.with(
    0,
    Object.create(config, { callback: { value: wrap(callback as Callback), writable: true } }),
  );
}

/** Fails as pg does with a query that it cannot send. */
function withhold(
  query: Query,
  client: Client,
  args: unknown[],
  { reason, rollback }: Withheld,
): unknown {
  const undone = rollback ? send(query, client, ['ROLLBACK'], rollback) : undefined;
  const ready = Promise.resolve(undone).catch(() => {});
  const [config] = args;
  const callback = [field(config, 'callback'), ...args].findLast(
    (arg) => typeof arg === 'function',
  );
  if (!callback && !isSubmittable(config)) return ready.then(() => Promise.reject(reason));
  const fail = (callback ?? field(config, 'handleError')) as (
    error: unknown,
    connection?: unknown,
  ) => void;
  void ready.then(() => process.nextTick(() => fail.call(config, reason)));
  return isSubmittable(config) ? config : undefined;
}
