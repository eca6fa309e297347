import { numberReader, wholeNumberReader, type Numeric } from '../../settings/readers.js';
import { protectionReader } from '../read-protection.js';

export interface BudgetOptions {
  /** Retries that can be made at once with no success to pay for them. Default: 200. */
  burst?: Numeric;
  /** Retries a second that are allowed however long the dependency stays down. Default: 5. */
  perSecond?: Numeric;
}

export type BudgetSettings = Record<keyof BudgetOptions, number>;

export const DEFAULT_BUDGET: BudgetSettings = { burst: 200, perSecond: 5 };

export const readBudget = protectionReader<BudgetSettings>(
  {
    burst: wholeNumberReader(1),
    perSecond: numberReader('a number above zero', (n) => n > 0 && n < Infinity),
  },
  DEFAULT_BUDGET,
  '{ burst: 200, perSecond: 5 }',
);
