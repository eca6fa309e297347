import { API_ERRORS } from './clients/apis.js';
import { BROKER_ERRORS } from './clients/brokers.js';
import { HTTP_CLIENT_ERRORS } from './clients/http.js';
import { JAVASCRIPT_ERRORS } from './clients/javascript.js';
import { LIBRARY_ERRORS } from './clients/libraries.js';
import { MAIL_ERRORS } from './clients/mail.js';
import { MONGODB_ERRORS } from './clients/mongodb.js';
import { NETWORK_ERRORS } from './clients/network.js';
import { REDIS_ERRORS } from './clients/redis.js';
import { SQL_ERRORS } from './clients/sql.js';
import { columnsOf, type Columns } from './columns.js';
import { field, isObject, readFields, text } from './field.js';
import { anyOf, words, type Column, type Row } from './row.js';

/**
 * Every error that is known by sight. The first row that fits decides, so the general tables come
 * last. To add a vendor, add rows to its family in `clients/`; `row.ts` says what a row can hold.
 */
const ROWS: Row[] = [
  ...API_ERRORS,
  ...MAIL_ERRORS,
  ...SQL_ERRORS,
  ...MONGODB_ERRORS,
  ...REDIS_ERRORS,
  ...BROKER_ERRORS,
  ...LIBRARY_ERRORS,
  ...HTTP_CLIENT_ERRORS,
  ...NETWORK_ERRORS,
  ...JAVASCRIPT_ERRORS,
];

/** Gives the positions of the rows which a value of one column fits. */
type Index = (value: string) => number[] | undefined;

function indexOf(column: Column): Index {
  const byWord = new Map<string, number[]>();
  const patterns: [RegExp, number][] = [];
  for (const [position, { [column]: cell = [] }] of ROWS.entries()) {
    if (cell instanceof RegExp) patterns.push([cell, position]);
    else {
      for (const word of typeof cell === 'string' ? words(cell) : cell)
        byWord.set(word, [...(byWord.get(word) ?? []), position]);
    }
  }
  const anyPattern = anyOf(...patterns.map(([pattern]) => pattern));
  return (value) => {
    if (patterns.length === 0 || !anyPattern.test(value)) return byWord.get(value);
    const fitting = patterns.filter(([pattern]) => pattern.test(value));
    return fitting.map(([, position]) => position).concat(byWord.get(value) ?? []);
  };
}

/** In the order of the columns. */
const INDEXES = (Object.keys(columnsOf({})) as Column[]).map(indexOf);

function readColumns(error: unknown): Columns {
  if (!isObject(error)) return columnsOf({ message: error });
  const columns = readFields(error, columnsOf);
  if (columns) return columns;
  // A getter threw. The error may still be known by what can be read.
  const [name, code, message] = ['name', 'code', 'message'].map((key) => field(error, key));
  return columnsOf({ name, code, message });
}

/** The row of one error, leaving its causes aside. A thrown string counts as a message. */
export function rowOf(error: unknown): Row | undefined {
  let first = ROWS.length;
  const match = (index: Index, value: unknown): void => {
    for (const position of index(text(value)) ?? [])
      if (position < first && (ROWS[position].only?.(error) ?? true)) first = position;
  };
  const columns = readColumns(error);
  let at = 0;
  // Object.values would take as long as all the rest.
  for (const column in columns) {
    const cell = columns[column as Column];
    const index = INDEXES[at++];
    if (!cell || !index) continue;
    if (Array.isArray(cell)) for (const value of cell) match(index, value);
    else match(index, cell);
  }
  return ROWS.at(first);
}
