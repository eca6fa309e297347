import { types } from 'node:util';
import { readOptions } from '../../settings/read-options.js';
import { readName } from '../../settings/readers.js';
import type { Reader, Setting } from '../../settings/setting.js';

/** The start of a URL, a pattern for a whole URL, or a table or collection. */
export type SafeWrite = string | RegExp | { table: string };

/** Those of Keyv and rate-limiter-flexible, which an app writes on most requests. */
const BOOKKEEPING_TABLES = ['keyv', 'rlflx'];
/** The columns that tell the `session` table of a session store from one of bookings. */
const SESSION_COLUMNS = /\b(?:sid|expire|expiredAt)\b/i;

/** The writes that the app has declared harmless to repeat. They are treated as reads. */
export class SafeToRepeat {
  constructor(
    private readonly urls: (string | RegExp)[] = [],
    private readonly tables: string[] = BOOKKEEPING_TABLES,
  ) {}

  hasUrl(url: () => string): boolean {
    if (this.urls.length === 0 || !URL.canParse(url())) return false;
    const whole = normalized(url());
    return this.urls.some((each) =>
      typeof each === 'string' ? startsWithWhole(whole, each) : whole.search(each) >= 0,
    );
  }

  /** `name` may begin with its schema or database. A listed name with none stands for all. */
  hasTable(name: string, sql: string = ''): boolean {
    const table = name.toLowerCase();
    const is = (listed: string): boolean => table === listed || table.endsWith(`.${listed}`);
    return this.tables.some(is) || (is('session') && SESSION_COLUMNS.test(sql));
  }
}

/** With no credentials, dot segments or default port. */
function normalized(url: string): string {
  const { origin, pathname, search } = new URL(url);
  return origin + pathname + search;
}

/** `/search` is the start of `/search/7` and `/search?q`, but not of `/search-and-delete`. */
function startsWithWhole(url: string, prefix: string): boolean {
  const cutsWord = /^[\w.~%-][\w.~%:-]/.test(url.slice(prefix.length - 1));
  return url.startsWith(prefix) && !cutsWord;
}

export const readSafeToRepeat: Reader<SafeToRepeat> = (value, setting) => {
  const given: unknown[] = [value].flat();
  const entries = given.flatMap((each) => (typeof each === 'string' ? splitUrls(each) : [each]));
  const urls: (string | RegExp)[] = [];
  const tables = [...BOOKKEEPING_TABLES];
  for (const entry of entries) {
    if (types.isRegExp(entry)) urls.push(entry);
    else if (typeof entry === 'object' && entry !== null && !(entry instanceof URL))
      tables.push(readTable(entry, setting));
    else urls.push(readPrefix(entry, setting));
  }
  return new SafeToRepeat(urls, tables);
};

/** An environment variable holds a list as one string. */
function splitUrls(text: string): string[] {
  return text.split(/[\s,;]+(?=https?:\/\/|$)/i).filter((each) => each.trim() !== '');
}

function readPrefix(value: unknown, setting: Setting): string {
  const text = typeof value === 'string' || value instanceof URL ? value.toString().trim() : '';
  // A wildcard, a parameter or a list would never match, and a fragment would leave the whole host.
  if (/^https?:\/\/(?!.*\/:)[^\s*#{},;]+$/i.test(text) && URL.canParse(text))
    return normalized(text);
  return setting.reject(
    value,
    "Use the start of a URL, with no wildcard, parameter or #, such as 'https://search.internal/query'; a RegExp; or { table: 'audit_log' }.",
  );
}

function readTable(value: unknown, setting: Setting): string {
  const { table } = readOptions<{ table: string }>(value, setting, { table: readName });
  const name = readName(table, setting.child('table')).replaceAll(/["`]/g, '').toLowerCase();
  return /[,;*'[\]]/.test(name)
    ? setting
        .child('table')
        .reject(table, 'Name one table in each entry, with no wildcard or quotes.')
    : name;
}
