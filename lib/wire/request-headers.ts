import { isObject } from '../classify/field.js';
import { FLAG_HEADER, hasFlag, headerValues } from '../classify/headers.js';
import type { CallerLimits } from '../context/request-scope.js';
import type { Scope } from '../context/scope.js';
import { now } from '../time/clock.js';
import { settingsOf } from './options.js';

export const DEADLINE_HEADER = 'retry-deadline-ms';
const GRPC_HEADER = 'grpc-timeout';
const ENVOY_HEADER = 'x-envoy-expected-rq-timeout-ms';

const NAMES = [FLAG_HEADER, DEADLINE_HEADER, GRPC_HEADER, ENVOY_HEADER];
const ANY_NAME = new RegExp(`^(?:${NAMES.join('|')})$`, 'i');
const NAME_LENGTHS = NAMES.reduce((bits, name) => bits | (1 << name.length), 0);

const GRPC_UNIT_MS: Record<string, number> = { H: 36e5, M: 6e4, S: 1e3, m: 1, u: 1e-3, n: 1e-6 };

export const NO_LIMITS: CallerLimits = Object.freeze({ held: false, callerMs: Infinity });

/** Takes any container that `headerValues` does. Malformed values are ignored, and the least wins. */
export function readCallerLimits(headers: unknown, stillArriving: boolean = false): CallerLimits {
  if (!mayHaveLimits(headers)) return NO_LIMITS;
  const held = hasFlag(headers);
  const callerMs = Math.min(
    least(headers, DEADLINE_HEADER, wholeMilliseconds),
    least(headers, GRPC_HEADER, grpcTimeout),
  );
  // To Envoy, zero means that there is no timeout.
  const envoyMs = least(headers, ENVOY_HEADER, (text) => wholeMilliseconds(text) || Infinity);
  return stillArriving && envoyMs < Infinity
    ? { held, callerMs, afterReceiptMs: envoyMs }
    : { held, callerMs: Math.min(callerMs, envoyMs) };
}

/** The flag and the deadline for a request that is sent now. */
export function outgoingHeaders(
  scope: Scope,
  deadline: number = scope.deadline,
): Record<string, string> {
  const headers: Record<string, string> = {};
  if (scope.sendsFlag) headers[FLAG_HEADER] = 'true';
  if (deadline < Infinity) {
    const { share, mostMs } = settingsOf(scope.runtime).margin;
    const leftMs = Math.min(Math.max(0, deadline - now()), Number.MAX_SAFE_INTEGER);
    headers[DEADLINE_HEADER] = String(Math.floor(leftMs - Math.min(leftMs * share, mostMs)));
  }
  return headers;
}

/** Most requests have none of the headers, which one pass over the names can tell. */
function mayHaveLimits(headers: unknown): boolean {
  if (!isObject(headers)) return false;
  try {
    if (Array.isArray(headers) || typeof (headers as Headers).get === 'function') return true;
    for (const name in headers) {
      if (NAME_LENGTHS & (1 << name.length) && ANY_NAME.test(name)) return true;
    }
  } catch {
    // Headers that cannot be read ask for nothing.
  }
  return false;
}

function least(headers: unknown, name: string, parse: (text: string) => number): number {
  let leastMs = Infinity;
  for (const value of headerValues(headers, name)) {
    for (const member of value.split(',')) leastMs = Math.min(leastMs, parse(member.trim()));
  }
  return leastMs;
}

function wholeMilliseconds(text: string): number {
  return /^\d{1,15}$/.test(text) ? Number(text) : Infinity;
}

function grpcTimeout(text: string): number {
  const match = /^(\d{1,8})([HMSmun])$/.exec(text);
  return match ? Math.floor(Number(match[1]) * GRPC_UNIT_MS[match[2]]) : Infinity;
}
