import { IdempotencyError } from '../idempotency.error.js';

const KEY = /^[ -~]{1,255}$/;
/** A structured field's string (RFC 8941), in which only `"` and `\` are escaped. */
const QUOTED = /^"((?:[^"\\]|\\["\\])*)"$/;

/** The key, whether it came quoted as in the IETF draft or bare as Stripe takes it. */
export function readKeyHeader(header: string | string[] | undefined): string {
  if (header === undefined) {
    throw new IdempotencyError(
      'keyMissing',
      'This request needs an Idempotency-Key header with a unique value, such as a UUID',
    );
  }
  const text = String(header);
  const key = text.startsWith('"') ? QUOTED.exec(text)?.[1].replace(/\\(.)/g, '$1') : text;
  if (key !== undefined && KEY.test(key)) return key;
  throw new IdempotencyError(
    'keyMalformed',
    'The Idempotency-Key header must be 1 to 255 printable ASCII characters, bare or in quotes',
  );
}
