import { errorsWithin } from './causes.js';
import { field, isObject, numberField, readFields, text, textField } from './field.js';
import { grpcStatusOf } from './rpc.js';
import type { Classification } from './classification.js';

/** What may be said of an error in a log, an event or a label: never a message, body or URL. */
export interface ErrorSummary {
  name: string;
  code?: string;
  status?: number;
}

/** Anything but an identifier is left out, not trimmed: it may be a message or an address. */
const isIdentifier = (word: string): boolean => /^[\w.$-]{1,64}$/.test(word);

export function summarize(error: unknown, classification: Classification): ErrorSummary {
  const summary: ErrorSummary = { name: nameOf(error) };
  const code = errorsWithin(error).map(codeOf).find(isIdentifier);
  if (code !== undefined) summary.code = code;
  if (classification.status !== undefined) summary.status = classification.status;
  return summary;
}

function nameOf(error: unknown): string {
  if (!isObject(error)) return error === null ? 'null' : typeof error;
  const name = textField(error, 'name');
  // Many subclasses leave `name` as 'Error', and the `name` of a plain object is data.
  const className = text(readFields(error, ({ constructor }) => constructor.name));
  const useClass = className === 'Object' || name.toLowerCase() === 'error';
  return [useClass ? className : name, className].find(isIdentifier) ?? 'Error';
}

function codeOf(error: unknown): string {
  // A DOMException's number says less than its name.
  if (field(error, 'TIMEOUT_ERR') !== undefined) return '';
  return grpcStatusOf(error) ?? numberField(error, 'code')?.toString() ?? textField(error, 'code');
}
