import { createHash } from 'node:crypto';

/** SHA-256, in 43 characters that are safe in a header, a Redis key or a URL. */
export function digest(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('base64url');
}
