import { types } from 'node:util';
import type { Reader, Setting } from '../settings/setting.js';
import { errorsWithin } from './causes.js';
import { TESTED_KIND } from './classify.js';
import { mongoLabels } from './columns.js';
import { field } from './field.js';
import { recognize } from './recognize.js';
import { grpcStatusOf } from './rpc.js';
import { rowOf } from './table.js';
import type { Kind, Classification } from './classification.js';

/** Has no construct signature, so that a class with a protected constructor fits too. */
interface ErrorClass {
  readonly name: string;
  [Symbol.hasInstance](value: unknown): boolean;
}

// oxlint-disable-next-line typescript/no-explicit-any -- a predicate may read or narrow the error
type Predicate = (error: any) => unknown;

/**
 * An error class, an HTTP status (`503`, `'5xx'`), an error's code or name (`'ECONNRESET'`,
 * `'40001'`, `'UNAVAILABLE'`), or a predicate. Each also looks at the error's causes.
 */
export type ErrorMatcher = ErrorClass | number | string | Predicate;

export interface Matcher {
  /** For people: the text, class or function that it was written as. */
  readonly label: string | object;
  /** Throws if a user's predicate throws on the outermost error, or returns a promise. */
  matches(error: unknown, classification: Classification): boolean;
  /** It is exact enough to allow a repeat after a transaction conflict. */
  namesConflict: boolean;
  /** It is one exact HTTP status, such as 401, and not a range such as '4xx'. */
  namesStatus: boolean;
}

export const readMatcher: Reader<Matcher> = (value, setting) => {
  if (typeof value === 'function') {
    const kind = Reflect.get(value, TESTED_KIND) as Kind | undefined;
    if (kind !== undefined) return kindMatcher(kind, value);
    return isClass(value) ? classMatcher(value) : predicateMatcher(value as Predicate, setting);
  }
  const text = typeof value === 'string' || typeof value === 'number' ? String(value).trim() : '';
  if (/^[2-5](?:\d\d|xx)$/i.test(text)) return statusMatcher(text);
  if (typeof value === 'string' && /^[^\s,]+$/.test(text)) return codeMatcher(text);
  return setting.reject(value, adviceFor(value, text));
};

function adviceFor(value: unknown, text: string): string {
  if (typeof value === 'number') {
    return "A number is an HTTP status, from 200 to 599. Write any other code as a string ('40001'), and a gRPC status by its name ('UNAVAILABLE').";
  }
  return text === ''
    ? 'Use an error class, an HTTP status, a code string or a predicate.'
    : "A string is one code or name. Use a list for several (['ECONNRESET', 503]), or a predicate to test a message.";
}

function kindMatcher(kind: Kind, label: object): Matcher {
  return {
    label,
    namesConflict: kind === 'conflict',
    namesStatus: false,
    matches: (_, classification) => classification.kind === kind,
  };
}

function statusMatcher(text: string): Matcher {
  const pattern = new RegExp(`^${text.replace(/x/gi, '\\d')}$`);
  const fits = (status: number | undefined): boolean => pattern.test(String(status));
  return {
    label: text,
    namesConflict: false,
    namesStatus: !/x/i.test(text),
    matches: (error, classification) =>
      fits(classification.status) ||
      errorsWithin(error).some((link) => fits(recognize(link, rowOf(link))?.status)),
  };
}

/** `errno` and `sqlState` are MySQL's, `codeName` MongoDB's, and the last two Prisma's. */
const CODE_FIELDS = ['code', 'name', 'errno', 'sqlState', 'codeName', 'errorCode', 'originalCode'];

function codeMatcher(text: string): Matcher {
  const wanted = text.toLowerCase();
  const fits = (code: unknown): boolean =>
    typeof code === 'string'
      ? code.length === wanted.length && code.toLowerCase() === wanted
      : typeof code === 'number' && String(code) === wanted;
  const hasCode = (link: unknown): boolean =>
    fits(link) ||
    CODE_FIELDS.some((key) => fits(field(link, key))) ||
    fits(grpcStatusOf(link)) ||
    mongoLabels(link).some(fits);
  return {
    label: text,
    // The name of a class, such as 'QueryFailedError', is as broad as the class.
    namesConflict: wanted === 'transienttransactionerror' || !/(?:error|exception)$/.test(wanted),
    namesStatus: false,
    matches: (error) => errorsWithin(error).some(hasCode),
  };
}

function isClass(value: object): boolean {
  const descriptor = Object.getOwnPropertyDescriptor(value, 'prototype');
  if (descriptor === undefined) return false;
  if (!descriptor.writable) return true;
  // A constructor in the older style, such as rxjs's errors, shows by inheriting from something.
  const parent: unknown = Object.getPrototypeOf(descriptor.value ?? {});
  return parent !== null && Object.getPrototypeOf(parent) !== null;
}

function classMatcher(type: ErrorClass): Matcher {
  // Under jest, Node's own errors are not instances of the test's TypeError or Error.
  const builtIn = field(globalThis, type.name) === type;
  const isInstance = (link: unknown): boolean => {
    try {
      if (link instanceof type) return true;
    } catch {
      return false;
    }
    if (!builtIn || !types.isNativeError(link)) return false;
    return type === Error || field(link, 'name') === type.name;
  };
  return {
    label: type,
    namesConflict: false,
    namesStatus: false,
    matches: (error) => errorsWithin(error).some(isInstance),
  };
}

function predicateMatcher(predicate: Predicate, setting: Setting): Matcher {
  const decide = (result: unknown): boolean => {
    if (typeof field(result, 'then') !== 'function') return Boolean(result);
    Promise.resolve(result).catch(() => {});
    return setting.reject(predicate, 'It returned a promise. Return true or false at once.');
  };
  // A cause may have a shape that the predicate's author never met.
  const tryOn = (cause: unknown): unknown => {
    try {
      return predicate(cause);
    } catch {
      return false;
    }
  };
  return {
    label: predicate,
    namesConflict: false,
    namesStatus: false,
    matches: (error, classification) => {
      if (decide(predicate(error))) return true;
      // Otherwise `(e) => e.status !== 404` would pass a 404 by way of its cause.
      if (classification.kind === 'permanent') return false;
      return errorsWithin(error)
        .slice(1)
        .some((cause) => cause != null && decide(tryOn(cause)));
    },
  };
}
