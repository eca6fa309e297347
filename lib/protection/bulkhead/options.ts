import {
  readLimit,
  toBoolean,
  wholeNumberReader,
  wholeOrInfiniteReader,
} from '../../settings/readers.js';
import type { Duration, Numeric } from '../../settings/readers.js';
import type { Reader } from '../../settings/setting.js';
import { protectionReader } from '../read-protection.js';

export interface BulkheadOptions {
  /** Attempts that may run at once. Required. */
  maxConcurrent: Numeric;
  /** Calls that may wait for a slot, or `Infinity`. Default: 0, or `Infinity` with `maxWait`. */
  maxQueue?: Numeric;
  /** A call that has waited this long for a slot is refused. Default: no limit. */
  maxWait?: Duration;
}

export type FixedSettings = Record<keyof BulkheadOptions, number>;
export type BulkheadSettings = FixedSettings | { adaptive: true };

export function isAdaptive(settings: object | false | undefined): settings is { adaptive: true } {
  return typeof settings === 'object' && 'adaptive' in settings;
}

const EXAMPLE = '{ maxConcurrent: 10 }';

const readGiven = protectionReader<Pick<FixedSettings, 'maxConcurrent'> & Partial<FixedSettings>>(
  {
    maxConcurrent: wholeNumberReader(1),
    maxQueue: wholeOrInfiniteReader(0),
    maxWait: readLimit,
  },
  { maxQueue: undefined, maxWait: undefined },
  EXAMPLE,
);

export const readBulkhead: Reader<BulkheadSettings | false> = (value, setting) => {
  if (typeof value === 'string' && value.trim().toLowerCase() === 'adaptive')
    return { adaptive: true };
  if (typeof value !== 'object' && (typeof value === 'number' || toBoolean(value) !== false))
    setting.reject(value, `Use 'adaptive', false or an object such as ${EXAMPLE}.`);
  const given = readGiven(value, setting);
  if (!given) return false;
  const { maxConcurrent, maxWait = Infinity, maxQueue = given.maxWait ? Infinity : 0 } = given;
  if (maxQueue === 0 && maxWait < Infinity) {
    setting
      .child('maxWait')
      .reject(maxWait, 'Nobody waits with maxQueue: 0. Remove one of the two.');
  }
  return { maxConcurrent, maxQueue, maxWait };
};
