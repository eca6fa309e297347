import type { OutgoingHttpHeaders } from 'node:http';
import type { StoredResponse } from '../record.js';
import type {
  PlatformResponse,
  ResponseHead,
} from '../../instrument/http-server/platform-response.js';

export const REPLAYED_HEADER = 'idempotent-replayed';

/** Cookies, and what belongs to one connection or one moment. */
const NEVER_STORED = new Set([
  'set-cookie',
  'set-cookie2',
  'connection',
  'keep-alive',
  'content-length',
  'transfer-encoding',
  'date',
]);

/**
 * `before` holds the headers that middleware and guards had set. They are left out, since each
 * request gets its own.
 */
export function readResponse(
  { status, headers: after }: ResponseHead,
  before: OutgoingHttpHeaders,
  body: Buffer,
  failed: boolean,
): StoredResponse {
  const headers: StoredResponse['headers'] = {};
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (NEVER_STORED.has(name) || String(value) === String(before[name])) continue;
    headers[name] = typeof value === 'number' ? String(value) : (value ?? null);
  }
  return { state: 'responded', status, headers, body: body.toString('base64'), failed };
}

/** Whatever is sent next, the client gets `stored`. */
export function replaceResponse(
  response: PlatformResponse,
  stored: StoredResponse,
  body: Buffer,
): void {
  const headers = {
    ...response.head.headers,
    ...stored.headers,
    'content-length': stored.status === 204 ? null : body.length,
    [REPLAYED_HEADER]: 'true',
  };
  response.beforeSend(async () => {
    response.setHead(stored.status, headers);
    return body;
  }, true);
}

/** What the interceptors around a replayed route are given in place of the method's result. */
export function standInFor(body: Buffer): unknown {
  if (body.length === 0) return undefined;
  const text = body.toString();
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
