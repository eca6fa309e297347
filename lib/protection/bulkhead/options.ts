import { wholeNumberReader, type Numeric } from '../../settings/readers.js';
import { protectionReader } from '../read-protection.js';

export interface BulkheadOptions {
  /** Attempts that may run at once. Required. */
  maxConcurrent: Numeric;
  /** Calls that may wait for a slot. Default: 0. */
  maxQueue?: Numeric;
}

export type BulkheadSettings = Record<keyof BulkheadOptions, number>;

export const readBulkhead = protectionReader<BulkheadSettings>(
  { maxConcurrent: wholeNumberReader(1), maxQueue: wholeNumberReader(0) },
  { maxQueue: 0 },
  '{ maxConcurrent: 10 }',
);
