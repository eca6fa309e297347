import { field, textField } from '../../classify/field.js';
import { noteNoWrite } from '../../context/writes/watched-write.js';
import { driver, inThisScope, keepContext } from '../driver.js';
import { ignoreErrors, type AnyMethod, type Patches } from '../patch.js';
import { SqlSessions, type Fate, type Statement } from '../sql/session.js';
import type { Withheld } from '../sql/withheld.js';
import { callbackIn, follow, isSubmittable, sqlOf, withCallback } from './query-forms.js';

interface Client {
  connection: { parsedStatements?: Record<string, string> };
  _queryable: boolean;
  _ending: boolean;
  query(sql: string, callback: () => void): void;
}

type Method = AnyMethod<Client>;

/** After these, the statement may have been committed: a lost or ended session, or a server's own fault. */
const SAYS_NOTHING = /^(?:08|57P|58|XX|40003)/;

const sessions = new SqlSessions<Client>('postgres');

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
  patches.wrap<Method>(prototype, 'query', (query, client, args) => {
    const sql = patches.tryStep(() => sqlOf(args[0], client.connection?.parsedStatements));
    const give = (): unknown => {
      const begun =
        sql === undefined ? undefined : patches.tryStep(() => sessions.of(client).begin(sql));
      if (!begun) return query.apply(client, withCallback(args, inThisScope));
      return 'reason' in begun ? withhold(client, args, begun) : send(query, client, args, begun);
    };
    const marking =
      sql && patches.tryStep(() => sessions.get(client)?.markRecordsBefore(sql, client));
    if (!marking) return give();
    const result = marking.then((withheld) =>
      withheld ? withhold(client, args, withheld) : give(),
    );
    return isSubmittable(args[0]) ? args[0] : callbackIn(args) ? undefined : result;
  });
  // The second is called when the connection fails, before anyone is told.
  for (const name of ['end', '_errorAllQueries']) {
    patches.wrap<Method>(prototype, name, (original, client, args) => {
      patches.tryStep(() => sessions.get(client)?.close());
      return original.apply(client, args);
    });
  }
  // Or the error might be put down to another call's write, which the same outage has failed.
  patches.wrap<Method>(prototype, '_handleErrorWhileConnecting', (fail, client, args) => {
    noteNoWrite(args[0]);
    return fail.apply(client, args);
  });
}

function send(query: Method, client: Client, args: unknown[], statement: Statement): unknown {
  const session = sessions.of(client);
  let unsent = client._queryable === false || client._ending;
  const note = (error: unknown, result?: unknown): void =>
    ignoreErrors(() => {
      // The `COMMIT` of an aborted transaction succeeds, as a rollback.
      const ended = field(result, 'command') === 'ROLLBACK' ? 'rollback' : undefined;
      if (!error) return session.answered(statement, { ended });
      // The socket closes a moment later, when the method may already have failed.
      if (isFatal(error)) session.close();
      session.failed(statement, error, unsent ? 'unsent' : fateOf(error));
    });
  try {
    return follow(args, note, (changed) => query.apply(client, changed));
  } catch (error) {
    unsent = true;
    note(error);
    throw error;
  }
}

function isFatal(error: unknown): boolean {
  return /^(?:FATAL|PANIC)$/.test(textField(error, 'severity'));
}

function fateOf(error: unknown): Fate {
  if (typeof field(error, 'severity') !== 'string') return 'unknown';
  // PgBouncer had no session to give it. The server's own errors name a routine.
  if (field(error, 'message') === 'query_wait_timeout' && !field(error, 'routine')) return 'unsent';
  return isFatal(error) || SAYS_NOTHING.test(textField(error, 'code')) ? 'unknown' : 'aborted';
}

/** Fails as pg does with a query that it cannot send. */
function withhold(client: Client, args: unknown[], { reason, rollBack }: Withheld): unknown {
  const [config] = args;
  const later = (fail: () => void): void =>
    rollBack ? client.query('ROLLBACK', fail) : process.nextTick(fail);
  const callback = callbackIn(args);
  if (callback) later(() => callback(reason));
  else if (isSubmittable(config)) later(() => config.handleError(reason, client.connection));
  else return new Promise((_, reject) => later(() => reject(reason)));
  return isSubmittable(config) ? config : undefined;
}
