import type { Columns } from './columns.js';
import { readFields } from './field.js';
import type { Kind } from './classification.js';

export type Column = keyof Columns;

/** The errors that a row is about: those that fit any one of its columns. */
type Selection = {
  /** Exact values, in a list or separated by white space, or a pattern. */
  [column in Column]?: string | string[] | RegExp;
};

/** One line of a table in `clients/`: some errors, and what they mean. */
export interface Row extends Selection {
  /** Narrows the row, for a name or a code that other errors have too. */
  only?: (error: unknown) => boolean;
  kind: Kind;
  /** The error is that of an aborted signal. */
  aborted?: true;
  /** The request never left. */
  unsent?: true;
  /** What may have been written in spite of the error. False if the error shows that nothing was. */
  wrote?: 'database' | 'email' | false;
  /** The row holds whatever the HTTP status. Without this, a status from 400 up decides. */
  beatsStatus?: true;
  /** The wait, if the response names none. */
  retryAfterMs?: number;
  /** The error is only a symptom, and this has the better word if it has any. */
  yieldsTo?: 'cause' | 'lastResponse';
}

/** For `only`: the error has one of these properties, which marks it as a library's. */
export function has(...keys: string[]): (error: unknown) => boolean {
  return (error) => readFields(error, (fields) => keys.some((key) => key in fields)) === true;
}

export function words(list: string): string[] {
  return list.trim().split(/\s+/);
}

/** One pattern made of several, so that each can have a line of its own. */
export function anyOf(...patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map((pattern) => pattern.source).join('|'));
}
