import { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { isObject, textField } from '../classify/field.js';

type Shape = Record<string | symbol, unknown>;

/** Options objects are searched one level down, and only so far. */
const MOST_FIELDS = 64;

/** Whether a repeat with these arguments would see less data, or answer twice. */
export function hasSpentStream(args: unknown[]): boolean {
  return argumentsWhere(args, (value) => isStream(value) && isSpent(value)).length > 0;
}

/** fetch's `Request` and the AWS SDK refuse such a stream themselves. */
export function tellsOfSpentBody(error: unknown): boolean {
  return /body object should not be disturbed|hash for flowing readable/.test(
    textField(error, 'message'),
  );
}

export function hasStream(args: unknown[]): boolean {
  return argumentsWhere(args, isStream).length > 0;
}

/** The arguments, and their fields, that pass `test`. */
export function argumentsWhere(args: unknown[], test: (value: Shape) => boolean): Shape[] {
  const passes = (value: unknown): value is Shape => isObject(value) && test(value as Shape);
  return valuesAmong(args, passes) as Shape[];
}

/** As `argumentsWhere`, for values of any type. */
export function valuesAmong(args: unknown[], passes: (value: unknown) => boolean): unknown[] {
  const found: unknown[] = [];
  for (const arg of args) {
    const before = found.length;
    try {
      if (passes(arg)) found.push(arg);
      if (isObject(arg)) for (const each of fieldsOf(arg)) if (passes(each)) found.push(each);
    } catch {
      // A proxy or getter that throws is no stream.
      found.length = before;
    }
  }
  return found;
}

function fieldsOf(value: object): unknown[] {
  if (ArrayBuffer.isView(value)) return [];
  if (Array.isArray(value)) return value.slice(0, MOST_FIELDS);
  // A client or a request links to its socket, which says nothing about what this call has used.
  const shape = value as Shape;
  if (typeof shape.on === 'function' || isStream(shape) || isParsedRequest(shape)) return [];
  const keys = Object.keys(value).slice(0, MOST_FIELDS);
  const fields = keys.map((key): unknown => Object.getOwnPropertyDescriptor(value, key)?.value);
  return fields.filter((field) => !(field instanceof Socket));
}

/** The framework read its body before the call began, and keeps the result in `body`. */
function isParsedRequest(value: Shape): boolean {
  const message = value instanceof IncomingMessage ? value : value.raw;
  return message instanceof IncomingMessage && value.body !== undefined;
}

function isStream(value: Shape): boolean {
  // winston's loggers are streams, and are passed around with a request's context.
  if (isParsedRequest(value) || (typeof value.log === 'function' && 'writableEnded' in value))
    return false;
  return (
    isPipeable(value) ||
    'writableEnded' in value ||
    'headersSent' in value ||
    'bodyUsed' in value ||
    typeof value.getReader === 'function' ||
    isIterator(value) ||
    isFastifyReply(value)
  );
}

function isSpent(value: Shape): boolean {
  if ('headersSent' in value) return value.headersSent === true;
  if (isFastifyReply(value)) return isSpent(value.raw as Shape);
  if ('bodyUsed' in value) return value.bodyUsed === true;
  // An iterator does not tell whether it has been read.
  if (isIterator(value)) return true;
  if (isPipeable(value) && !('readableDidRead' in value)) return !isUnread(value);
  const written = value.writableEnded === true || Number(value.bytesWritten) > 0;
  return written || value.locked === true || Readable.isDisturbed(value as never);
}

function isPipeable(value: Shape): boolean {
  return typeof value.pipe === 'function' && typeof value.on === 'function';
}

/** A stream that is not Node's own is spent, unless it can be shown not to be. */
function isUnread(value: Shape): boolean {
  const state = value._readableState as Shape | undefined;
  if (!state) return value._released === false; // form-data
  return state.flowing === null && !state.endEmitted && !state.destroyed; // readable-stream
}

function isIterator(value: Shape): boolean {
  return (
    typeof value.next === 'function' && (Symbol.iterator in value || Symbol.asyncIterator in value)
  );
}

function isFastifyReply({ raw }: Shape): boolean {
  return isObject(raw) && 'headersSent' in raw;
}
