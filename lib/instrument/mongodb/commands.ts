import { field, items, textField } from '../../classify/field.js';
import { words } from '../../classify/row.js';

export type Command = Record<string, unknown>;

/** What a command may change. */
export interface Change {
  /** Each as `database.collection`. Empty if the command does not say. */
  readonly collections: string[];
  /** It changes one document at most, so it has changed nothing if it is refused. */
  readonly single: boolean;
}

/** Mongoose sends `create` and `createIndexes` for each new model, in the context of whoever made it. */
const CHANGE_NO_DOCUMENT = new Set(
  words(`
    find getmore killcursors count distinct explain create createindexes
    listcollections listdatabases listindexes listcommands
    ping hello ismaster buildinfo hostinfo serverstatus connectionstatus replsetgetstatus currentop
    collstats dbstats datasize dbhash getparameter getlog usersinfo rolesinfo
    startsession refreshsessions endsessions`),
);

/** Undefined for a command that changes no document. One that is not known here may change any. */
export function changeBy(command: Command, database: string): Change | undefined {
  const [key] = Object.keys(command);
  const name = key.toLowerCase();
  if (CHANGE_NO_DOCUMENT.has(name)) return undefined;
  const inCollection = (single: boolean): Change => ({
    collections: [`${database}.${textField(command, key)}`],
    single,
  });
  switch (name) {
    case 'insert':
      return inCollection(onlyOne(command.documents) !== undefined);
    case 'update': {
      const update = onlyOne(command.updates);
      return inCollection(update !== undefined && !field(update, 'multi'));
    }
    case 'delete':
      return inCollection(field(onlyOne(command.deletes), 'limit') === 1);
    case 'findandmodify':
      return inCollection(true);
    case 'aggregate':
      return changeByPipeline(command.pipeline, database);
    case 'bulkwrite': {
      const namespaces = items(field(command.nsInfo, 'documents') ?? command.nsInfo, Infinity);
      return { collections: namespaces.map((each) => textField(each, 'ns')), single: false };
    }
    default:
      return { collections: [], single: false };
  }
}

function onlyOne(statements: unknown): unknown {
  return Array.isArray(statements) && statements.length === 1 ? statements[0] : undefined;
}

/** Only the last stage can write. */
function changeByPipeline(pipeline: unknown, database: string): Change | undefined {
  const last: unknown = Array.isArray(pipeline) ? pipeline.at(-1) : undefined;
  const stage = field(last, '$out') ?? field(last, '$merge');
  if (stage === undefined) return undefined;
  const into = field(stage, 'into') ?? stage;
  const collection = typeof into === 'string' ? into : textField(into, 'coll');
  return { collections: [`${textField(into, 'db') || database}.${collection}`], single: false };
}
