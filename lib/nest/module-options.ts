import {
  readSafeToRepeat,
  type SafeToRepeat,
  type SafeWrite,
} from '../context/writes/safe-to-repeat.js';
import type { PolicyOptions } from '../policy/options.js';
import { policySettingsReaders, type PolicySettings } from '../policy/policy-book.js';
import {
  readPropagation,
  type PropagationOptions,
  type PropagationSettings,
} from '../wire/options.js';
import { readOptions } from '../settings/read-options.js';
import { Setting } from '../settings/setting.js';
import type { AsyncOptions } from './async-options.js';

export interface RetryModuleOptions extends PolicyOptions {
  /** How the flag and the deadline travel between services. */
  propagation?: PropagationOptions;
  /**
   * Writes that are harmless to repeat: the start of a URL or a RegExp, for a POST that only reads, and
   * `{ table }` for a table or collection. Default: none but the tables of the usual stores.
   */
  safeToRepeat?: SafeWrite | readonly SafeWrite[];
}

export interface RetryOptionsFactory {
  createRetryOptions(): RetryModuleOptions | Promise<RetryModuleOptions>;
}

export type RetryModuleAsyncOptions = AsyncOptions<RetryModuleOptions, RetryOptionsFactory>;

export type RetrySettings = Partial<
  PolicySettings & { propagation: PropagationSettings; safeToRepeat: SafeToRepeat }
>;

export function readRootOptions(options: unknown): RetrySettings {
  return readOptions(options, new Setting('RetryModule.forRoot'), {
    ...policySettingsReaders,
    propagation: readPropagation,
    safeToRepeat: readSafeToRepeat,
  });
}

export function readFeatureOptions(options: unknown): Partial<PolicySettings> {
  return readOptions(options, new Setting('RetryModule.forFeature'), policySettingsReaders);
}
