import { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import { Readable } from 'node:stream';

type Shape = Record<string | symbol, unknown>;

/** Options objects are searched one level down, and only so far. */
const MOST_FIELDS = 64;

/** Whether a repeat with these arguments would see less data, or answer twice. */
export function hasSpentStream(args: unknown[]): boolean {
  return someArgument(args, (value) => isStream(value) && isSpent(value));
}

export function hasStream(args: unknown[]): boolean {
  return someArgument(args, isStream);
}

function someArgument(args: unknown[], test: (value: Shape) => boolean): boolean {
  const passes = (value: unknown): boolean =>
    typeof value === 'object' && value !== null && test(value as Shape);
  return args.some((arg) => {
    try {
      return passes(arg) || fieldsOf(arg).some(passes);
    } catch {
      // A proxy or getter that throws is no stream.
      return false;
    }
  });
}

function fieldsOf(value: unknown): unknown[] {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return [];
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
    'readableDidRead' in value ||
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
  const written = value.writableEnded === true || Number(value.bytesWritten) > 0;
  return written || value.locked === true || Readable.isDisturbed(value as never);
}

function isIterator(value: Shape): boolean {
  return (
    typeof value.next === 'function' && (Symbol.iterator in value || Symbol.asyncIterator in value)
  );
}

function isFastifyReply({ raw }: Shape): boolean {
  return typeof raw === 'object' && raw !== null && 'headersSent' in raw;
}
