// Tells a true duplicate from other input under the same key. Fingerprints are stored, so a change
// to the text made here needs a new format version.
import { types } from 'node:util';
import { digest } from './digest.js';
import {
  hiddenDataOf,
  isPlain,
  requireNoPrivateFields,
  UnreadableDataError,
} from './hidden-data.js';

const MAX_DEPTH = 100;
/** Longer text is replaced by its digest, so that shared references cannot multiply it. */
const MAX_INLINE_LENGTH = 1024;
/** An emitter with none of these is data, such as an entity that announces its changes. */
const CONNECTION_METHODS =
  'pipe write send close end destroy disconnect endSession getPeer addEventListener'.split(' ');
const EMITTER_FIELDS = new Set(['_events', '_eventsCount', '_maxListeners']);
// oxlint-disable-next-line no-control-regex -- JSON escapes them
const NEEDS_ESCAPE = /["\\\0-\x1f\ud800-\udfff]/;

type Fields = Record<string, unknown>;

/** An object's keys as it lists them, and sorted, each with the text that goes before its value. */
interface Layout {
  readonly keys: string[];
  readonly sorted: { key: string; label: string }[];
}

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
    if (error instanceof TooDeepError) throw error;
    // This throws in turn, unless it was a hidden part that threw.
    const fingerprint = visible();
    const unreadable =
      error instanceof UnreadableDataError
        ? error.message
        : `a value with a hidden field that throws (${String(error)})`;
    return { fingerprint, hidden: 'unreadable', unreadable };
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
  /** The last at each depth, since the objects of a list mostly have the same keys. */
  private readonly layouts: Layout[] = [];
  private depth = 0;

  constructor(private readonly withHidden: boolean) {}

  readonly describe = (value: unknown): string => {
    if (typeof value === 'string') return quote(value);
    if (typeof value === 'bigint') return `${value}n`;
    if (typeof value === 'function') {
      this.foundOpaque = true;
      return 'function';
    }
    if (typeof value !== 'object' || value === null) return String(value);
    this.foundOpaque ||= isStream(value as Fields);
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
    const fields = value as Fields;
    const plain = isPlain(value);
    const content = plain ? undefined : this.describeContainer(value);
    if (content !== undefined) return content;
    if (isQueueJob(fields)) return part([fields.name, fields.data]);
    if (isPlumbing(fields)) return `plumbing${this.hidden(() => dataOfEmitter(fields))}`;
    if (isMethod(fields.toJSON)) return part(fields.toJSON());
    if (!plain && (value instanceof URLSearchParams || types.isRegExp(value)))
      return part(value.toString());
    const keys = Object.keys(fields);
    const rest = (): unknown[] => (isWebPlumbing(fields) ? [] : hiddenDataOf(value, keys));
    return `{${this.describeFields(fields, keys)}}${this.hidden(rest)}`;
  }

  /** Undefined unless it is binary data, a Map or a Set. */
  private describeContainer(value: object): string | undefined {
    if (ArrayBuffer.isView(value)) {
      return `bytes(${digest(new Uint8Array(value.buffer, value.byteOffset, value.byteLength))})`;
    }
    if (types.isAnyArrayBuffer(value)) return this.describe(new Uint8Array(value));
    if (!types.isMap(value) && !types.isSet(value)) return undefined;
    const named = (): unknown[] => fieldsOf(value, Object.keys(value));
    return `(${[...value].map(this.describe).sort().join()})${this.hidden(named)}`;
  }

  private describeFields(fields: Fields, keys: string[]): string {
    let text = '';
    for (const { key, label } of this.layoutOf(keys).sorted) {
      const value = fields[key];
      if (value !== undefined) text += (text && ',') + label + this.describe(value);
    }
    return text;
  }

  private layoutOf(keys: string[]): Layout {
    const last: Layout | undefined = this.layouts[this.depth];
    if (last?.keys.length === keys.length && keys.every((key, at) => key === last.keys[at]))
      return last;
    const sorted = keys.toSorted().map((key) => ({ key, label: `${quote(key)}:` }));
    return (this.layouts[this.depth] = { keys, sorted });
  }

  private hidden(read: () => unknown[]): string {
    const parts = this.withHidden ? read() : [];
    if (parts.length === 0) return '';
    this.foundHidden = true;
    return `<${parts.map(this.describe).join()}>`;
  }
}

/** As `JSON.stringify`, which is slower to find that there is nothing to escape. */
function quote(text: string): string {
  return NEEDS_ESCAPE.test(text) ? JSON.stringify(text) : `"${text}"`;
}

function fieldsOf(value: object, keys: string[]): unknown[] {
  const fields = value as Fields;
  if (isMethod(fields.toJSON)) return [fields.toJSON()];
  requireNoPrivateFields(value);
  return keys.sort().map((key): unknown => [key, fields[key]]);
}

/** A Bull or BullMQ job, whose counters and times change with each delivery. */
function isQueueJob(value: Fields): boolean {
  return isMethod(value.moveToFailed) && 'attemptsMade' in value;
}

/** How input arrived, not what it says. */
function isPlumbing(value: Fields): boolean {
  // Nest's transport contexts, and gRPC's metadata.
  if (isMethod(value.getArgByIndex) || isMethod(value.toHttp2Headers)) return true;
  // Streams, connections, signals, and Fastify's request and reply. Not a Mongoose document.
  const emits = isMethod(value.emit) || isMethod(value.addEventListener) || isOfFastify(value);
  return emits && !isMethod(value.toJSON);
}

function dataOfEmitter(value: Fields): unknown[] {
  if (!isMethod(value.emit) || CONNECTION_METHODS.some((method) => isMethod(value[method])))
    return [];
  return fieldsOf(
    value,
    Object.keys(value).filter((key) => !EMITTER_FIELDS.has(key)),
  );
}

function isOfFastify({ raw, log }: Fields): boolean {
  return (
    isMethod((raw as Fields | undefined)?.pipe) && isMethod((log as Fields | undefined)?.child)
  );
}

function isStream(value: Fields): boolean {
  return isMethod(value.pipe) || isMethod(value.getReader);
}

/** A web stream or an `AbortController`, whose stored text is that of an empty object. */
function isWebPlumbing(value: Fields): boolean {
  return isMethod(value.getReader) || isMethod(value.getWriter) || value instanceof AbortController;
}

function isMethod(member: unknown): member is () => unknown {
  return typeof member === 'function';
}
