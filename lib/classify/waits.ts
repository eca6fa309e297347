import type { HeaderLookup } from './headers.js';

// The headers in which a server says how long to wait. Each wait is finite, and in milliseconds.

export const PUSHBACK_HEADER = 'grpc-retry-pushback-ms';

const IN_MILLISECONDS = [
  'retry-after-ms', // OpenAI, Anthropic, Azure
  'x-ms-retry-after-ms', // Azure
  'x-amz-retry-after', // AWS
  PUSHBACK_HEADER,
];

/** The headers that tell what is left of a quota, and when it is renewed. */
const QUOTAS = ['ratelimit', 'x-ratelimit', 'x-rate-limit'].map((prefix) => ({
  remaining: `${prefix}-remaining`,
  reset: `${prefix}-reset`,
}));

/** No server asks for a wait of 31 years: from here up, a number is a Unix time. */
const LEAST_UNIX_SECONDS = 1e9;
const LEAST_UNIX_MS = 1e12;

export const AMOUNT = /^\d+(?:\.\d+)?$/;
// The three date forms of RFC 9110. Date.parse alone would find a date in 'soon 1' or '-5'.
const DATE_WITH_ZONE =
  /^[a-z]{3,9}, \d\d?[ -][a-z]{3}[ -]\d\d(?:\d\d)? \d\d:\d\d:\d\d (?:GMT|UTC|[+-]\d{4})$/i;
const ASCTIME = /^[a-z]{3} [a-z]{3} [ \d]?\d \d\d:\d\d:\d\d \d{4}$/i;

/** The wait that `Retry-After` or one of its kin asks for. A malformed value is ignored. */
export function askedWait(header: HeaderLookup): number | undefined {
  const exact: number[] = [];
  for (const name of IN_MILLISECONDS) {
    for (const text of header(name)) if (AMOUNT.test(text)) exact.push(Number(text));
  }
  return longest(exact) ?? longestOf(header('retry-after'), header);
}

/**
 * The time until a quota that is used up is renewed. Servers describe their quota on every response,
 * so its end is no wait while some is left. `presumed` takes it as used up if the headers do not say.
 */
export function quotaWait(header: HeaderLookup, presumed: boolean): number | undefined {
  const resets = resetsInOneHeader(header);
  for (const names of QUOTAS) {
    const reset = header(names.reset);
    if (reset.length === 0) continue;
    const remaining = header(names.remaining);
    const usedUp =
      remaining.length === 0 ? presumed : remaining.some((left) => parseFloat(left) <= 0);
    if (usedUp) resets.push(...reset);
  }
  return longestOf(resets, header);
}

/** The IETF's later drafts: `limit=10, remaining=0, reset=5`, and `"burst";r=0;t=5` for each quota. */
function resetsInOneHeader(header: HeaderLookup): string[] {
  const members = header('ratelimit');
  const usedUp = members.includes('remaining=0')
    ? members
    : members.filter((member) => /;\s*r=0(?:;|$)/.test(member));
  return usedUp.map((member) => /(?:^reset|;\s*t)=(\d+)/.exec(member)?.[1] ?? '');
}

function longestOf(texts: readonly string[], header: HeaderLookup): number | undefined {
  return texts.length === 0 ? undefined : longest(texts.map((text) => toWait(text, header)));
}

/** From seconds, a Unix time or a date. */
function toWait(text: string, header: HeaderLookup): number {
  if (AMOUNT.test(text) && Number(text) < LEAST_UNIX_SECONDS) return Number(text) * 1000;
  // A time is measured on the server's own clock where it gives it, so clocks need not agree.
  const sentAt = toTime(header('date')[0] ?? '');
  return Math.max(0, toTime(text) - (Number.isNaN(sentAt) ? Date.now() : sentAt));
}

function toTime(text: string): number {
  if (AMOUNT.test(text)) return Number(text) * (Number(text) < LEAST_UNIX_MS ? 1000 : 1);
  if (DATE_WITH_ZONE.test(text)) return Date.parse(text);
  return ASCTIME.test(text) ? Date.parse(`${text} GMT`) : NaN;
}

function longest(waits: number[]): number | undefined {
  const wait = waits.reduce((most, next) => (next > most ? next : most), -1);
  return wait < 0 ? undefined : Math.min(Math.round(wait), Number.MAX_SAFE_INTEGER);
}
