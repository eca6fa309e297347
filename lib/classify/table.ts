import { API_ERRORS } from './clients/apis.js';
import { HTTP_CLIENT_ERRORS } from './clients/http.js';
import { JAVASCRIPT_ERRORS } from './clients/javascript.js';
import { LIBRARY_ERRORS } from './clients/libraries.js';
import { MAIL_ERRORS } from './clients/mail.js';
import { MONGODB_ERRORS } from './clients/mongodb.js';
import { NETWORK_ERRORS } from './clients/network.js';
import { REDIS_ERRORS } from './clients/redis.js';
import { SQL_ERRORS } from './clients/sql.js';
import { COLUMNS, type Basics } from './columns.js';
import { items, textField } from './field.js';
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
  private readonly read: (error: unknown, basics: Basics) => unknown;

  constructor(column: Column) {
    this.read = COLUMNS[column];
    ROWS.forEach(({ [column]: cell }, position) => {
      if (cell instanceof RegExp) this.patterns.push([cell, position]);
      if (typeof cell !== 'string') return;
      for (const word of words(cell)) {
        this.byWord.set(word, [...(this.byWord.get(word) ?? []), position]);
      }
    });
    const patterns = this.patterns.map(([pattern]) => pattern);
    this.anyPattern = patterns.length > 0 ? anyOf(...patterns) : undefined;
  }

  /** Adds the positions of those rows to `found`. */
  search(error: unknown, basics: Basics, found: number[]): void {
    const value = this.read(error, basics);
    if (!value) return;
    if (typeof value === 'string') this.searchFor(value, found);
    else for (const each of items(value, MOST_VALUES)) this.searchFor(each, found);
  }

  private searchFor(value: unknown, found: number[]): void {
    if (typeof value !== 'string') return;
    const listed = this.byWord.size > 0 ? this.byWord.get(value) : undefined;
    if (listed) found.push(...listed);
    if (!this.anyPattern?.test(value)) return;
    for (const [pattern, position] of this.patterns) if (pattern.test(value)) found.push(position);
  }
}

const MOST_VALUES = 16;
const INDEXES = (Object.keys(COLUMNS) as Column[]).map((column) => new ColumnIndex(column));

/** The row of one error, leaving its causes aside. A thrown string counts as a message. */
export function rowOf(error: unknown): Row | undefined {
  const basics = {
    name: textField(error, 'name'),
    code: textField(error, 'code'),
    message: typeof error === 'string' ? error.slice(0, 512) : textField(error, 'message'),
  };
  const found: number[] = [];
  for (const index of INDEXES) index.search(error, basics, found);
  let first = ROWS.length;
  for (const position of found) {
    if (position < first && (ROWS[position].only?.(error) ?? true)) first = position;
  }
  return ROWS.at(first);
}
