import crypto from 'node:crypto';

/** SHA-256, in 43 characters that are safe in a header, a Redis key or a URL. */
export function digest(data: string | Uint8Array): string {
  // `hash`, from Node 20.12 on, leaves no native object for the garbage collector.
  return crypto.hash
    ? crypto.hash('sha256', data, 'base64url')
    : crypto.createHash('sha256').update(data).digest('base64url');
}
