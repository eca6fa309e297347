import { Backoff } from '../backoff/backoff.js';
import { readBackoff } from '../backoff/read-backoff.js';
import type { Schedule } from '../backoff/schedule.js';
import type { Matcher } from '../classify/matcher.js';
import { protectionReaders, type ProtectionSettings } from '../protection/gates.js';
import { Setting } from '../settings/setting.js';
import type { UpcomingRetry } from './options.js';

export interface Rule {
  readonly when: readonly Matcher[];
  readonly backoff?: Schedule;
  readonly maxAttempts?: number;
}

export type Fallback = (this: unknown, error: unknown, ...args: unknown[]) => unknown;

/** A policy's name, or a function of a call's arguments that gives one. */
export type PolicyChoice = string | ((...args: unknown[]) => unknown);

/** Options, checked and merged. Times are milliseconds; a limit that is off is `Infinity`. */
export interface Policy extends ProtectionSettings {
  maxAttempts: number;
  backoff: Schedule;
  retryOn: readonly Rule[] | undefined;
  neverRetryOn: readonly Matcher[];
  retryOnResult: ((result: unknown) => boolean) | false | undefined;
  attemptTimeout: number;
  totalTimeout: number;
  maxRetryAfter: number;
  retryAt: 'innermost' | 'here' | 'everyLevel';
  detached: boolean;
  idempotent: boolean | undefined;
  onRetry: ((this: unknown, retry: UpcomingRetry) => unknown) | false;
  fallback: Fallback | string | false;
  dependency: string | string[] | ((...args: unknown[]) => unknown) | undefined;
  hedge: { after: number } | false;
}

/** Lists every key, so that all policies have one shape and the engine reads them quickly. */
export const BUILT_IN_POLICY: Readonly<Policy> = {
  maxAttempts: 3,
  backoff: readBackoff(Backoff.exponential(200), new Setting('Built-in defaults')),
  retryOn: undefined,
  neverRetryOn: [],
  retryOnResult: undefined,
  attemptTimeout: Infinity,
  totalTimeout: Infinity,
  maxRetryAfter: 60_000,
  retryAt: 'innermost',
  detached: false,
  idempotent: undefined,
  onRetry: false,
  fallback: false,
  dependency: undefined,
  hedge: false,
  ...Object.fromEntries(Object.keys(protectionReaders).map((option) => [option, undefined])),
};
