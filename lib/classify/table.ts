import { API_ERRORS } from './clients/apis.js';
import { HTTP_CLIENT_ERRORS } from './clients/http.js';
import { JAVASCRIPT_ERRORS } from './clients/javascript.js';
import { LIBRARY_ERRORS } from './clients/libraries.js';
import { MAIL_ERRORS } from './clients/mail.js';
import { MONGODB_ERRORS } from './clients/mongodb.js';
import { NETWORK_ERRORS } from './clients/network.js';
import { REDIS_ERRORS } from './clients/redis.js';
import { SQL_ERRORS } from './clients/sql.js';
import { columnsOf, type Columns } from './columns.js';
import { field, isObject, readFields } from './field.js';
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
  ...LIBRARY_ERRORS,
  ...HTTP_CLIENT_ERRORS,
  ...NETWORK_ERRORS,
  ...JAVASCRIPT_ERRORS,
];

/** Finds the rows that a value of one column fits, without a look at each row. */
class ColumnIndex {
  private readonly byWord = new Map<string, number[]>();
  private readonly patterns: [RegExp, number][] = [];
  private readonly anyPattern: RegExp | undefined;

  constructor(column: Column) {
    for (const [position, { [column]: cell = [] }] of ROWS.entries()) {
      if (cell instanceof RegExp) this.patterns.push([cell, position]);
      else
        for (const word of typeof cell === 'string' ? words(cell) : cell) this.add(word, position);
    }
    const patterns = this.patterns.map(([pattern]) => pattern);
    this.anyPattern = patterns.length > 0 ? anyOf(...patterns) : undefined;
  }

  /** Adds the positions of those rows to `found`. */
  search(value: unknown, found: number[]): void {
    if (!Array.isArray(value)) return this.searchFor(value, found);
    for (const each of value) this.searchFor(each, found);
  }

  private add(word: string, position: number): void {
    this.byWord.set(word, [...(this.byWord.get(word) ?? []), position]);
  }

  private searchFor(value: unknown, found: number[]): void {
    if (typeof value !== 'string') return;
    const listed = this.byWord.get(value);
    if (listed) for (const position of listed) found.push(position);
    if (!this.anyPattern?.test(value)) return;
    for (const [pattern, position] of this.patterns) if (pattern.test(value)) found.push(position);
  }
}

/** In the order of the columns. */
const INDEXES = (Object.keys(columnsOf({})) as Column[]).map((column) => new ColumnIndex(column));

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
  const found: number[] = [];
  const columns = readColumns(error);
  let at = 0;
  for (const column in columns) {
    const value = columns[column as Column];
    if (value) INDEXES[at]?.search(value, found);
    at++;
  }
  let first = ROWS.length;
  for (const position of found) {
    if (position < first && (ROWS[position].only?.(error) ?? true)) first = position;
  }
  return first < ROWS.length ? ROWS[first] : undefined;
}
