import { headerValues } from '../classify/headers.js';

// `retry-deadline-ms` is relative, so it cannot tell how long a request has waited in a broker. This
// header has the deadline by the wall clock. Clocks differ, so a server that finds it passed does not
// just drop the request: it says so, and a caller that still has time sends the request again.

export const EXPIRY_HEADER = 'retry-expires-at';

/** It names its request, since a service that forwards all headers must not pass it on to another. */
export function expiryValue(epochMs: number, requestId: string): string {
  return `${Math.ceil(epochMs)} ${requestId}`;
}

/** For a copy that one group of consumers is owed. To the others, who had the first, it has expired. */
export function expiryForAllBut(group: string, requestId: string): string {
  return `${expiryValue(0, requestId)} ${encodeURIComponent(group)}`;
}

/** The id of the request that the headers say has expired. A malformed value is ignored. */
export function expiredRequestId(
  headers: unknown,
  group: string,
  hasDeadline: boolean,
): string | undefined {
  const [value = ''] = headerValues(headers, EXPIRY_HEADER);
  const [, epochMs, id, owedTo] = /^(\d{1,15}) ([\w-]{8,64})(?: (\S+))?$/.exec(value) ?? [];
  if (owedTo) return owedTo === encodeURIComponent(group) ? undefined : id;
  return hasDeadline && Number(epochMs) <= Date.now() ? id : undefined;
}
