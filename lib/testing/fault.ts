import { isObject } from '../classify/field.js';
import { readOptions } from '../settings/read-options.js';
import {
  numberReader,
  readDuration,
  readName,
  wholeOrInfiniteReader,
  type Duration,
  type Numeric,
} from '../settings/readers.js';
import type { Reader, Setting } from '../settings/setting.js';

/** What a method's next attempts do instead of running. */
export interface Fault {
  /** How many attempts fail. `Infinity` for all. Default: 1. */
  times?: Numeric;
  /** An HTTP status, an error code such as `'ECONNRESET'`, or the error to throw. Default: 503. */
  with?: number | string | object;
  /** The `Retry-After` of the response, if `with` is a status. Default: none. */
  retryAfter?: Duration;
}

export interface PlannedFault {
  times: number;
  makeError(): unknown;
}

const readTimes = wholeOrInfiniteReader(0);
const readStatus = numberReader(
  'an HTTP status from 400 to 599, an error code or an error',
  (n) => Number.isInteger(n) && n >= 400 && n < 600,
);

const readCause: Reader<number | string | object> = (value, setting) => {
  if (isObject(value)) return value;
  const isCode = typeof value === 'string' && !/^\s*\d{3}\s*$/.test(value);
  return isCode ? readName(value, setting) : readStatus(value, setting);
};

export function readFault(fault: unknown, setting: Setting): PlannedFault {
  const given = readOptions(fault, setting, {
    times: readTimes,
    with: readCause,
    retryAfter: readDuration,
  });
  const { times = 1, with: cause = 503, retryAfter } = given;
  if (typeof cause === 'number') return { times, makeError: () => httpError(cause, retryAfter) };
  if (retryAfter !== undefined) {
    setting
      .child('retryAfter')
      .reject(retryAfter, "Only a response has one: give a status as 'with'.");
  }
  if (typeof cause === 'object') return { times, makeError: () => cause };
  return { times, makeError: () => Object.assign(injected(cause), { code: cause }) };
}

/** Has the status wherever axios, got and Nest's exception filter have or look for it. */
function httpError(status: number, retryAfterMs: number | undefined): Error {
  const headers = retryAfterMs === undefined ? {} : { 'retry-after-ms': String(retryAfterMs) };
  const statuses = { status, statusCode: status };
  return Object.assign(injected(`HTTP ${status}`), statuses, {
    response: { ...statuses, headers },
  });
}

function injected(what: string): Error {
  return new Error(`${what} (injected by RetryTester)`);
}
