import { readOptions } from '../settings/read-options.js';
import {
  readBoolean,
  readName,
  wholeNumberReader,
  type Numeric,
  type Switch,
} from '../settings/readers.js';
import { Setting } from '../settings/setting.js';

export interface RetryTestingOptions {
  /** With `false`, every call gets one attempt. `@Deferred` jobs keep theirs. Default: `true`. */
  retries?: Switch;
  /** A call that wants more attempts than this is ended with an error. Default: 1000. */
  attemptLimit?: Numeric;
  /** Names that no provider declares: those given to `execute`, and methods of objects made with `new`. */
  names?: string | readonly string[];
}

export interface TestingSettings {
  retries: boolean;
  attemptLimit: number;
  names: string[];
}

export const TESTING_SETTINGS = Symbol('testing settings');

export function readTestingOptions(options: unknown): TestingSettings {
  const given = readOptions<TestingSettings>(options, new Setting('RetryTestingModule.forRoot'), {
    retries: readBoolean,
    attemptLimit: wholeNumberReader(1),
    names: (value, setting) => [value].flat().map((name) => readName(name, setting)),
  });
  return { retries: true, attemptLimit: 1000, names: [], ...given };
}
