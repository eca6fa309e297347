import type { AsyncOptions } from '../nest/async-options.js';
import { readOptions, type Readers } from '../settings/read-options.js';
import { readDuration, readFunction, type Duration } from '../settings/readers.js';
import { Setting, type Reader } from '../settings/setting.js';
import type { TransactionSource } from '../transaction/join.js';
import type { IdempotencyStore } from './stores/idempotency-store.js';

/** Names a caller or a piece of work. A number is the same as its digits. */
export type Identifier = string | number | bigint;

export type ScopeFunction = (
  // oxlint-disable-next-line typescript/no-explicit-any -- only the app knows its request's type
  request: any,
) => Identifier | undefined | Promise<Identifier | undefined>;

export interface IdempotencyModuleOptions {
  /** Where records are kept. No default. */
  store: IdempotencyStore;
  /** Who is calling a route, asked after guards; or `'shared'` if all callers are trusted. No default. */
  scope: ScopeFunction | 'shared';
  /** How long a result is replayed. Milliseconds or a string, at least a second. Default: `'24h'`. */
  ttl?: Duration;
  /**
   * How long a dead process keeps a key. A live one renews it every third of that time. Milliseconds
   * or a string, at least a second. Default: `'30s'`.
   */
  lease?: Duration;
  /**
   * How long the store may be silent, capped at two thirds of `lease`. Milliseconds or a string.
   * Default: `'5s'`.
   */
  storeTimeout?: Duration;
  /**
   * How long closing waits for running methods, in all: before the app's hooks, and again after the
   * server has closed. Milliseconds or a string. Default: `'20s'`.
   */
  shutdownTimeout?: Duration;
  /** Gives the running transaction's handle, if there is one, to `transactional` methods. Default: none. */
  transaction?: () => unknown;
}

export interface IdempotencyOptionsFactory {
  createIdempotencyOptions(): IdempotencyModuleOptions | Promise<IdempotencyModuleOptions>;
}

export type IdempotencyModuleAsyncOptions = AsyncOptions<
  IdempotencyModuleOptions,
  IdempotencyOptionsFactory
>;

export interface IdempotencySettings {
  store: IdempotencyStore;
  scope: ScopeFunction | 'shared';
  ttl: number;
  lease: number;
  storeTimeout: number;
  shutdownTimeout: number;
  transaction?: TransactionSource;
}

const DAY_MS = 86_400_000;
const DEFAULTS = { ttl: DAY_MS, lease: 30_000, storeTimeout: 5000, shutdownTimeout: 20_000 };

function durationReader(leastMs: number, mostMs = DAY_MS, most = 'a day'): Reader<number> {
  return (value, setting) => {
    const ms = Math.ceil(readDuration(value, setting));
    // Redis counts in seconds, and `lease: 30` would let a method run twice.
    if (ms < leastMs)
      setting.reject(value, `Use at least ${leastMs} ms. A number is milliseconds.`);
    return ms <= mostMs ? ms : setting.reject(value, `Use at most ${most}.`);
  };
}

export const readTtl = durationReader(1000, 36_525 * DAY_MS, '100 years');

const readers: Readers<IdempotencySettings> = {
  store: (value, setting) => {
    const store = value as Partial<IdempotencyStore> | undefined;
    return typeof store?.put === 'function' && typeof store.remove === 'function'
      ? (store as IdempotencyStore)
      : setting.reject(
          // A client that was given by mistake holds its password.
          typeof value === 'object'
            ? value?.constructor
            : typeof value === 'string'
              ? 'a string'
              : value,
          'Use a new RedisIdempotencyStore(client), PostgresIdempotencyStore(pool) or, for one process, MemoryIdempotencyStore().',
        );
  },
  scope: (value, setting) => {
    if (typeof value === 'function') return value as ScopeFunction;
    return typeof value === 'string' && value.trim().toLowerCase() === 'shared'
      ? 'shared'
      : setting.reject(
          value,
          "Use a function that names the caller, (request) => request.user.id, or 'shared' if callers may see each other's responses.",
        );
  },
  ttl: readTtl,
  lease: durationReader(1000),
  storeTimeout: durationReader(50),
  shutdownTimeout: durationReader(0),
  transaction: readFunction,
};

export function readModuleOptions(options: unknown): IdempotencySettings {
  const setting = new Setting('IdempotencyModule.forRoot');
  const given = readOptions(options, setting, readers);
  if (given.transaction && given.store && !('joinable' in given.store)) {
    setting
      .child('transaction')
      .reject(
        given.transaction,
        'Only a PostgresIdempotencyStore can join one. Use that, or remove transaction.',
      );
  }
  return {
    ...DEFAULTS,
    ...given,
    store: readers.store(given.store, setting.child('store')),
    scope: readers.scope(given.scope, setting.child('scope')),
  };
}

/** What a template makes of a missing value or an object. All such callers would be one. */
const NAMES_NOBODY = new Set([
  '',
  'undefined',
  'null',
  'NaN',
  '[object Object]',
  '[object Promise]',
]);

/** Reads what a `scope` or `key` function returned. */
export function readIdentifier(value: unknown, setting: Setting): string {
  const named = ['string', 'bigint'].includes(typeof value) || Number.isSafeInteger(value);
  return named && !NAMES_NOBODY.has(String(value).trim())
    ? String(value)
    : setting.reject(
        typeof value === 'object' ? value?.constructor : value,
        'Return an id, as a string or a whole number.',
      );
}
