import { headerValues } from '../classify/headers.js';

// `retry-deadline-ms` is relative, so it cannot tell how long a request has waited in a broker. This
// header has the deadline by the wall clock. Clocks differ, so a server that finds it passed does not
// just drop the request: it says so, and a caller that still has time sends the request again.

export const EXPIRY_HEADER = 'retry-expires-at';

/** It names its request, since a service that forwards all headers must not pass it on to another. */
export function expiryValue(epochMs: number, requestId: string): string {
  return `${Math.ceil(epochMs)} ${requestId}`;
}

/** The id of the request that the headers say has expired. A malformed value is ignored. */
export function expiredRequestId(headers: unknown): string | undefined {
  const [value = ''] = headerValues(headers, EXPIRY_HEADER);
  const match = /^(\d{1,15}) ([\w-]{8,64})$/.exec(value);
  return match && Number(match[1]) <= Date.now() ? match[2] : undefined;
}
