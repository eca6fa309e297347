import { hasFlag, headerValues } from './headers.js';

/** What a response says about trying again. */
export interface ResponseSignals {
  status: number | undefined;
  /** The wait that the server asked for, in milliseconds. Always finite. */
  retryAfterMs: number | undefined;
  /** It carries `retry-not-allowed`. */
  flagged: boolean;
  /** `x-should-retry` or `stripe-should-retry` is false, or the gRPC pushback is negative. */
  vetoed: boolean;
}

const AMOUNT = /^\d+(?:\.\d+)?$/;
const FALSE = /^false$/i;
const NEGATIVE = /^-0*[1-9]\d*$/;
// The three date forms of RFC 9110. Date.parse alone would find a date in 'soon 1' or '-5'.
const DATE_WITH_ZONE =
  /^[a-z]{3,9}, \d\d?[ -][a-z]{3}[ -]\d\d(?:\d\d)? \d\d:\d\d:\d\d (?:GMT|UTC|[+-]\d{4})$/i;
const ASCTIME = /^[a-z]{3} [a-z]{3} [ \d]?\d \d\d:\d\d:\d\d \d{4}$/i;
// Repeated headers arrive joined by commas, but the comma after a weekday belongs to its date.
const SEPARATOR = /(?<!\b(?:mon|tue|wed|thu|fri|sat|sun|[a-z]{3,6}day)),/i;

export function readResponseSignals(status: number | undefined, headers: unknown): ResponseSignals {
  const pushback = members(headers, 'grpc-retry-pushback-ms');
  const advice = [
    ...members(headers, 'x-should-retry'),
    ...members(headers, 'stripe-should-retry'),
  ];
  return {
    status,
    retryAfterMs:
      longest([...members(headers, 'retry-after-ms'), ...pushback].map(toAmount)) ??
      longest(members(headers, 'retry-after').map((text) => toWait(text, headers))),
    flagged: hasFlag(headers),
    vetoed: advice.some((text) => FALSE.test(text)) || pushback.some((text) => NEGATIVE.test(text)),
  };
}

/** The server declined the request without running it. A flag shows that a handler did run. */
export function wasTurnedAway({ status, retryAfterMs, flagged }: ResponseSignals): boolean {
  if (flagged || status === undefined) return false;
  return (status >= 400 && status < 500) || (status === 503 && retryAfterMs !== undefined);
}

function members(headers: unknown, name: string): string[] {
  return headerValues(headers, name).flatMap((value) =>
    value.split(SEPARATOR, 16).map((member) => member.trim()),
  );
}

function toAmount(text: string): number {
  return AMOUNT.test(text) ? Number(text) : NaN;
}

function toWait(text: string, headers: unknown): number {
  if (AMOUNT.test(text)) return Number(text) * 1000;
  // A date is measured on the server's own clock where it gives it, so clocks need not agree.
  const sentAt = toTime(members(headers, 'date')[0] ?? '');
  return Math.max(0, toTime(text) - (Number.isNaN(sentAt) ? Date.now() : sentAt));
}

function toTime(text: string): number {
  if (DATE_WITH_ZONE.test(text)) return Date.parse(text);
  return ASCTIME.test(text) ? Date.parse(`${text} GMT`) : NaN;
}

function longest(waits: number[]): number | undefined {
  const wait = waits.reduce((most, next) => (next > most ? next : most), -1);
  return wait < 0 ? undefined : Math.min(Math.round(wait), Number.MAX_SAFE_INTEGER);
}
