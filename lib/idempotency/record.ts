// The stored format: JSON of `{ v, fingerprint, hidden, state }` and that state's fields, unencrypted.
// Every later release must read it, and PostgreSQL's `STAND_IN` rows.
import { randomUUID } from 'node:crypto';
import { digest } from '../serialization/digest.js';
import type { Fingerprint } from '../serialization/fingerprint.js';

const FORMAT_VERSION = 1;

export interface StoredResponse {
  state: 'responded';
  status: number;
  /** What was changed after the key was claimed. `null` stands for a header that was removed. */
  headers: Record<string, string | string[] | null>;
  /** Base64. */
  body: string;
  /** The method threw, and this is what the exception filter made of it. */
  failed: boolean;
}

/** `value` and `error` are in the format of `serialization.ts`. */
export type StoredResult = (
  | StoredResponse
  | { state: 'returned'; value: string }
  | { state: 'threw'; error: string }
  | { state: 'notStored' }
) & {
  /** The run failed after it had sent a write that may have been applied. */
  unsafeWrite?: boolean;
};

export const NOT_STORED: StoredResult = { state: 'notStored' };

export type IdempotencyRecord = Fingerprint & (StoredResult | { state: 'running'; holder: string });

/** For each state, the types of the fields that it must have. */
const REQUIRED_FIELDS = new Map<unknown, Record<string, string>>([
  ['running', { holder: 'string' }],
  ['responded', { status: 'number', headers: 'object', body: 'string' }],
  ['returned', { value: 'string' }],
  ['threw', { error: 'string' }],
  ['notStored', {}],
]);

/** `scope` is null where none applies. As JSON, no choice of parts can spell another's. */
export function recordId(name: string, scope: string | null, key: string): string {
  return digest(JSON.stringify([name, scope, key]));
}

export function encodeClaim(input: Fingerprint): string {
  return JSON.stringify({ v: FORMAT_VERSION, ...input, state: 'running', holder: randomUUID() });
}

/** What a commit leaves, until the result takes its place. Only its holder has this very text. */
export function encodeDone(input: Fingerprint): string {
  return JSON.stringify({ v: FORMAT_VERSION, ...input, ...NOT_STORED, holder: randomUUID() });
}

export function holderOf(text: string): string {
  return parse(text)!.holder as string;
}

/** Whether it is what `encodeDone` has left. */
export function isCommitMark(outcome: StoredResult): boolean {
  return 'holder' in outcome;
}

export function isFailure(outcome: StoredResult): boolean {
  const threw = outcome.state === 'threw' || (outcome.state === 'responded' && outcome.failed);
  return threw || outcome.unsafeWrite === true;
}

export function encodeResult(input: Fingerprint, outcome: StoredResult): string {
  const record = { v: FORMAT_VERSION, ...input, ...outcome };
  if (record.state !== 'responded') return JSON.stringify(record);
  // Base64 has nothing to escape, and `JSON.stringify` would take milliseconds a megabyte to find that.
  return `${JSON.stringify({ ...record, body: undefined }).slice(0, -1)},"body":"${record.body}"}`;
}

/** Throws for text that this version did not write. The message holds none of its content. */
export function decodeRecord(text: string): IdempotencyRecord {
  const record = parse(text);
  if (typeof record?.v === 'number' && record.v !== FORMAT_VERSION) {
    throw new Error(`it has format version ${record.v}, and this release reads ${FORMAT_VERSION}`);
  }
  const required = REQUIRED_FIELDS.get(record?.state);
  const intact =
    required &&
    record?.v === FORMAT_VERSION &&
    typeof record.fingerprint === 'string' &&
    Object.entries(required).every(([key, type]) => typeof record[key] === type);
  if (!intact) throw new Error('it is damaged, or was written by something else');
  return record as unknown as IdempotencyRecord;
}

function parse(text: string): Record<string, unknown> | undefined {
  try {
    return JSON.parse(text) as Record<string, unknown> | undefined;
  } catch {
    return undefined;
  }
}
