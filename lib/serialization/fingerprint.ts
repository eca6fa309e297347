// Tells a true duplicate from other input under the same key. Fingerprints are stored, so a change
// to the text made here needs a new format version.
import { types } from 'node:util';
import { digest } from './digest.js';
import { hiddenDataOf, requireNoPrivateFields, UnreadableDataError } from './hidden-data.js';

const MAX_DEPTH = 100;
/** Longer text is replaced by its digest, so that shared references cannot multiply it. */
const MAX_INLINE_LENGTH = 1024;
/** An emitter with none of these is data, such as an entity that announces its changes. */
const CONNECTION_METHODS =
  'pipe write send close end destroy disconnect endSession getPeer addEventListener'.split(' ');
const EMITTER_FIELDS = new Set(['_events', '_eventsCount', '_maxListeners']);

type Fields = Record<string, unknown>;

export class TooDeepError extends Error {}

export interface Fingerprint {
  /** Covers enumerable fields, `toJSON()` and the entries of arrays, Maps and Sets. */
  fingerprint: string;
  /** Covers the rest too, or is empty if there is no more. Records of release 0.1 lack it. */
  hidden?: string;
}

/**
 * The same for equal data, whatever the order of an object's, a Map's or a Set's entries.
 * `unreadable` names a part of the input that cannot be compared.
 */
export function fingerprintOf(input: unknown): Fingerprint & { unreadable?: string } {
  const visible = (): string => digest(new Describer(false).describe(input));
  const describer = new Describer(true);
  try {
    const whole = digest(describer.describe(input));
    return describer.foundHidden
      ? { fingerprint: visible(), hidden: whole }
      : { fingerprint: whole, hidden: '' };
  } catch (error) {
    if (!(error instanceof UnreadableDataError)) throw error;
    return { fingerprint: visible(), hidden: 'unreadable', unreadable: error.message };
  }
}

/** A text that differs for any two lists of arguments that differ, if there is one. */
export function describeExactly(args: unknown[]): string | undefined {
  const describer = new Describer(true);
  try {
    const text = describer.describe(inputOfCall(args));
    return describer.foundOpaque ? undefined : text;
  } catch {
    return undefined;
  }
}

export function isSameInput(stored: Fingerprint, { fingerprint, hidden }: Fingerprint): boolean {
  return stored.fingerprint === fingerprint && (stored.hidden ?? hidden) === hidden;
}

/** The arguments that say what a call is to do. */
export function inputOfCall(args: unknown[]): unknown[] {
  const [job, token] = args as [Fields | undefined, unknown];
  // A BullMQ worker adds the token of its lock and a signal, which differ with each delivery.
  if (job && isQueueJob(job) && token !== undefined && token === job.token) return [job];
  // `f(a)` and `f(a, undefined)` are the same call.
  return args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1);
}

class Describer {
  foundHidden = false;
  /** A function or a stream, which may stand for any input. */
  foundOpaque = false;
  private readonly seen = new Map<object, string>();
  private depth = 0;

  constructor(private readonly withHidden: boolean) {}

  readonly describe = (value: unknown): string => {
    if (typeof value === 'string') return JSON.stringify(value);
    if (typeof value === 'bigint') return `${value}n`;
    this.foundOpaque ||=
      typeof value === 'function' || has(value, 'pipe') || has(value, 'getReader');
    if (typeof value === 'function') return 'function';
    if (typeof value !== 'object' || value === null) return String(value);
    const known = this.seen.get(value);
    if (known !== undefined) return known;
    if (this.depth > MAX_DEPTH) {
      throw new TooDeepError(`The input is nested over ${MAX_DEPTH} levels deep`);
    }
    this.seen.set(value, 'cycle');
    this.depth++;
    const text = this.describeObject(value);
    this.depth--;
    const short = text.length > MAX_INLINE_LENGTH ? `#${digest(text)}` : text;
    this.seen.set(value, short);
    return short;
  };

  private describeObject(value: object): string {
    const part = this.describe;
    if (Array.isArray(value)) {
      const named = (): unknown[] => fieldsOf(value, Object.keys(value).slice(value.length));
      return `[${value.map(part).join()}]${this.hidden(named)}`;
    }
    if (ArrayBuffer.isView(value)) {
      return `bytes(${digest(new Uint8Array(value.buffer, value.byteOffset, value.byteLength))})`;
    }
    if (types.isAnyArrayBuffer(value)) return part(new Uint8Array(value));
    if (types.isMap(value) || types.isSet(value)) {
      const named = (): unknown[] => fieldsOf(value, Object.keys(value));
      return `(${[...value].map(part).sort().join()})${this.hidden(named)}`;
    }
    const fields = value as Fields;
    if (isQueueJob(fields)) return part([fields.name, fields.data]);
    if (isPlumbing(fields)) return `plumbing${this.hidden(() => dataOfEmitter(fields))}`;
    if (typeof fields.toJSON === 'function') return part(fields.toJSON());
    if (value instanceof URLSearchParams || types.isRegExp(value)) return part(value.toString());
    const entries = Object.keys(fields)
      .filter((key) => fields[key] !== undefined)
      .sort()
      .map((key) => `${JSON.stringify(key)}:${part(fields[key])}`);
    const rest = (): unknown[] => (isWebPlumbing(fields) ? [] : hiddenDataOf(value));
    return `{${entries.join()}}${this.hidden(rest)}`;
  }

  private hidden(read: () => unknown[]): string {
    const parts = this.withHidden ? read() : [];
    if (parts.length === 0) return '';
    this.foundHidden = true;
    return `<${parts.map(this.describe).join()}>`;
  }
}

function fieldsOf(value: object, keys: string[]): unknown[] {
  if (has(value, 'toJSON')) return [(value as { toJSON(): unknown }).toJSON()];
  requireNoPrivateFields(value);
  return keys.sort().map((key): unknown => [key, Reflect.get(value, key)]);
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

function dataOfEmitter(value: Fields): unknown[] {
  if (!has(value, 'emit') || CONNECTION_METHODS.some((method) => has(value, method))) return [];
  return fieldsOf(
    value,
    Object.keys(value).filter((key) => !EMITTER_FIELDS.has(key)),
  );
}

function isOfFastify({ raw, log }: Fields): boolean {
  return has(raw, 'pipe') && has(log, 'child');
}

/** A web stream or an `AbortController`, whose stored text is that of an empty object. */
function isWebPlumbing(value: Fields): boolean {
  return has(value, 'getReader') || has(value, 'getWriter') || value instanceof AbortController;
}

function has(value: unknown, method: string): boolean {
  return typeof (value as Fields | undefined)?.[method] === 'function';
}
