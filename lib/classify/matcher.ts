import { types } from 'node:util';
import type { Reader } from '../settings/setting.js';
import { errorsWithin } from './causes.js';
import { isTransactionConflict, isTransient } from './classify.js';
import { mongoLabels } from './databases.js';
import { field } from './field.js';
import { recognize } from './recognize.js';
import { grpcStatusOf } from './rpc.js';
import type { Verdict } from './verdict.js';

/** An error class, an HTTP status, an error's `code` or `name`, or a predicate. */
export type ErrorMatcher =
  | (abstract new (...args: never[]) => unknown)
  | number
  | string
  // oxlint-disable-next-line typescript/no-explicit-any -- lets a predicate read or narrow the error
  | ((error: any) => unknown);

export interface Matcher {
  /** Throws if a user's predicate throws on the outermost error, or returns a promise. */
  matches(error: unknown, verdict: Verdict): boolean;
  /** It is exact enough to allow a repeat after a transaction conflict. */
  namesConflict: boolean;
}

export const readMatcher: Reader<Matcher> = (value, setting) => {
  if (value === isTransient)
    return { matches: (_, { kind }) => kind === 'transient', namesConflict: false };
  if (value === isTransactionConflict)
    return { matches: (_, { kind }) => kind === 'conflict', namesConflict: true };
  if (typeof value === 'function') {
    if (
      value === Error ||
      value.prototype instanceof Error ||
      /^class\b/.test(Function.prototype.toString.call(value))
    ) {
      return {
        matches: (error) => errorsWithin(error).some((link) => link instanceof value),
        namesConflict: false,
      };
    }
    return {
      namesConflict: false,
      matches: (error) => {
        const result: unknown = value(error);
        if (types.isPromise(result)) {
          result.catch(() => {});
          setting.reject(value, 'Return a boolean, not a promise.');
        }
        return Boolean(result);
      },
    };
  }
  const text = typeof value === 'string' || typeof value === 'number' ? String(value).trim() : '';
  if (/^[2-5]\d\d$/.test(text)) {
    const status = Number(text);
    return {
      namesConflict: false,
      matches: (error, verdict) =>
        verdict.status === status ||
        errorsWithin(error).some((link) => recognize(link)?.status === status),
    };
  }
  if (typeof value !== 'string' || text === '')
    return setting.reject(value, 'Use an error class, an HTTP status, a code or a predicate.');
  return {
    namesConflict: true,
    matches: (error) =>
      errorsWithin(error).some((link) =>
        [
          field(link, 'code'),
          field(link, 'name'),
          grpcStatusOf(link),
          ...mongoLabels(link),
        ].includes(text),
      ),
  };
};
