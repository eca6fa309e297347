import { hasFlag, lookupIn, type HeaderLookup } from './headers.js';
import { AMOUNT, askedWait, PUSHBACK_HEADER, quotaWait } from './waits.js';

/** What a response says about trying again. */
export interface ResponseSignals {
  status: number | undefined;
  /** The wait that the server asked for, in milliseconds. Always finite. */
  retryAfterMs: number | undefined;
  /** That wait is only the end of a quota, which says nothing of what became of this request. */
  waitsForQuota?: boolean;
  /** It carries `retry-not-allowed`. */
  flagged: boolean;
  /** `x-should-retry` or `stripe-should-retry` is false, or the gRPC pushback is no wait. */
  vetoed: boolean;
  /** One of those headers is true. That makes the error worth a retry, but no write safe. */
  invited?: boolean;
}

const ADVICE_HEADERS = ['x-should-retry', 'stripe-should-retry'];
const TRUE = /^true$/i;
const FALSE = /^false$/i;

export function readResponseSignals(status: number | undefined, headers: unknown): ResponseSignals {
  const header = lookupIn(headers);
  const advises = (word: RegExp): boolean =>
    ADVICE_HEADERS.some((name) => header(name).some((text) => word.test(text)));
  // gRPC's retry design forbids a retry after a pushback that is negative or cannot be read.
  const pushedAway = header(PUSHBACK_HEADER).some((text) => !AMOUNT.test(text));
  const vetoed = pushedAway || advises(FALSE);
  const asked = askedWait(header);
  const quota = asked === undefined ? waitForQuota(status, header) : undefined;
  const signals: ResponseSignals = {
    status,
    retryAfterMs: asked ?? quota,
    flagged: hasFlag(headers),
    vetoed,
  };
  if (quota !== undefined) signals.waitsForQuota = true;
  if (!vetoed && advises(TRUE)) signals.invited = true;
  return signals;
}

/** A 403 is a rate limit only if it says that nothing is left. */
function waitForQuota(status: number | undefined, header: HeaderLookup): number | undefined {
  if (status === 429 || status === 503) return quotaWait(header, true);
  return status === 403 ? quotaWait(header, false) : undefined;
}

/** The server declined the request without running it. A flag shows that a handler did run. */
export function wasTurnedAway(signals: ResponseSignals): boolean {
  const { status, flagged } = signals;
  // A timeout interceptor answers 408 while the handler runs on.
  if (flagged || status === undefined || status === 408) return false;
  if (status === 503) return signals.retryAfterMs !== undefined && !signals.waitsForQuota;
  // 529 is "overloaded", at Anthropic and others.
  return (status >= 400 && status < 500) || status === 529;
}
