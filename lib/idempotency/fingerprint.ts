// Tells a true duplicate from other input under the same key. Fingerprints are stored, so a change
// to the text made here needs a new format version.
import { types } from 'node:util';
import { digest } from './digest.js';
import { IdempotencyError } from './idempotency.error.js';

const MAX_DEPTH = 100;
/** Longer text is replaced by its digest, so that shared references cannot multiply it. */
const MAX_INLINE_LENGTH = 1024;

type Fields = Record<string, unknown>;

/** The same for equal data, whatever the order of an object's, a Map's or a Set's entries. */
export function fingerprintOf(input: unknown): string {
  return digest(describe(input, new Map(), 0));
}

/** The arguments that say what a call is to do. */
export function inputOfCall(args: unknown[]): unknown[] {
  const [job, token] = args as [Fields | undefined, unknown];
  // A BullMQ worker adds the token of its lock and a signal, which differ with each delivery.
  if (job && isQueueJob(job) && token !== undefined && token === job.token) return [job];
  // `f(a)` and `f(a, undefined)` are the same call.
  return args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1);
}

function describe(value: unknown, seen: Map<object, string>, depth: number): string {
  if (typeof value === 'string') return JSON.stringify(value);
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value === 'function') return 'function';
  if (typeof value !== 'object' || value === null) return String(value);
  const known = seen.get(value);
  if (known !== undefined) return known;
  if (depth > MAX_DEPTH) {
    throw new IdempotencyError('inputTooDeep', `The input is nested over ${MAX_DEPTH} levels deep`);
  }
  seen.set(value, 'cycle');
  const text = describeObject(value, (part) => describe(part, seen, depth + 1));
  const short = text.length > MAX_INLINE_LENGTH ? `#${digest(text)}` : text;
  seen.set(value, short);
  return short;
}

function describeObject(value: object, part: (value: unknown) => string): string {
  if (Array.isArray(value)) return `[${value.map(part).join()}]`;
  if (ArrayBuffer.isView(value)) {
    return `bytes(${digest(new Uint8Array(value.buffer, value.byteOffset, value.byteLength))})`;
  }
  if (types.isAnyArrayBuffer(value)) return part(new Uint8Array(value));
  if (types.isMap(value) || types.isSet(value)) return `(${[...value].map(part).sort().join()})`;
  const fields = value as Fields;
  if (isQueueJob(fields)) return part([fields.name, fields.data]);
  if (isPlumbing(fields)) return 'plumbing';
  if (typeof fields.toJSON === 'function') return part(fields.toJSON());
  if (value instanceof URLSearchParams || types.isRegExp(value)) return part(value.toString());
  const entries = Object.keys(fields)
    .filter((key) => fields[key] !== undefined)
    .sort()
    .map((key) => `${JSON.stringify(key)}:${part(fields[key])}`);
  return `{${entries.join()}}`;
}

/** A Bull or BullMQ job, whose counters and times change with each delivery. */
function isQueueJob(value: Fields): boolean {
  return has(value, 'moveToFailed') && 'attemptsMade' in value;
}

/** How input arrived, not what it says. */
function isPlumbing(value: Fields): boolean {
  // Nest's transport contexts, and gRPC's metadata.
  if (has(value, 'getArgByIndex') || has(value, 'toHttp2Headers')) return true;
  // Streams, connections, signals, and Fastify's request and reply. Not a Mongoose document.
  const emits = has(value, 'emit') || has(value, 'addEventListener') || isOfFastify(value);
  return emits && !has(value, 'toJSON');
}

function isOfFastify({ raw, log }: Fields): boolean {
  return has(raw, 'pipe') && has(log, 'child');
}

function has(value: unknown, method: string): boolean {
  return typeof (value as Fields | undefined)?.[method] === 'function';
}
