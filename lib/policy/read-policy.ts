import { readBackoff } from '../backoff/read-backoff.js';
import { readMatcher } from '../classify/matcher.js';
import { protectionReaders } from '../protection/gates.js';
import { readOptions, type Readers } from '../settings/read-options.js';
import {
  choiceReader,
  readBoolean,
  readDuration,
  readFunction,
  readLimit,
  readName,
  readPositiveDuration,
  toBoolean,
  wholeOrInfiniteReader,
} from '../settings/readers.js';
import type { Reader, Setting } from '../settings/setting.js';
import { refusePromise } from '../settings/user-function.js';
import type { Fallback, Policy, PolicyChoice, Rule } from './policy.js';

const readMaxAttempts = wholeOrInfiniteReader(1, ' (it counts the first call)');

function listOf<T>(read: Reader<T>): Reader<T[]> {
  return (value, setting) =>
    Array.isArray(value)
      ? Array.from(value, (item, index) => read(item, setting.child(index)))
      : [read(value, setting)];
}

function orOff<T>(read: Reader<T>): Reader<T | false> {
  return (value, setting) => (toBoolean(value) === false ? false : read(value, setting));
}

function nameOrFunction<F>(expected: string): Reader<string | F> {
  return (value, setting) => {
    if (typeof value === 'string') return readName(value, setting);
    return typeof value === 'function' ? (value as F) : setting.reject(value, `Use ${expected}.`);
  };
}

const readMatchers = listOf(readMatcher);

const readRule: Reader<Rule> = (value, setting) => {
  if (typeof value !== 'object' || value === null || value instanceof RegExp) {
    return { when: readMatchers(value, setting) };
  }
  const readers = { when: readMatchers, backoff: readBackoff, maxAttempts: readMaxAttempts };
  const { when, ...strategy } = readOptions(value, setting, readers);
  return when ? { when, ...strategy } : setting.reject(value, "Add 'when': the errors it is for.");
};

const readHedge: Reader<{ after: number }> = (value, setting) => {
  const { after } = readOptions(value, setting, { after: readPositiveDuration });
  return { after: readPositiveDuration(after, setting.child('after')) };
};

/** A list of one is that name. */
export const readDependencyNames: Reader<string | string[]> = (value, setting) => {
  if (typeof value === 'string') return readName(value, setting);
  const names = Array.isArray(value) ? listOf(readName)(value, setting) : [];
  if (names.length === 0)
    setting.reject(
      value,
      "Use a name, a list of names such as ['eu', 'us'], or a function of the arguments that gives either.",
    );
  if (new Set(names).size < names.length) setting.reject(value, 'Name each dependency once.');
  return names.length === 1 ? names[0] : names;
};

export const policyReaders: Readers<Policy> = {
  maxAttempts: readMaxAttempts,
  backoff: readBackoff,
  retryOn: listOf(readRule),
  neverRetryOn: readMatchers,
  retryOnResult: orOff(readFunction<(result: unknown) => boolean>),
  attemptTimeout: readLimit,
  totalTimeout: readLimit,
  maxRetryAfter: readDuration,
  retryAt: choiceReader('innermost', 'here', 'everyLevel'),
  detached: readBoolean,
  idempotent: readBoolean,
  onRetry: orOff(readFunction<Exclude<Policy['onRetry'], false>>),
  fallback: orOff(nameOrFunction<Fallback>('a function, or the name of a method')),
  dependency: (value, setting) =>
    typeof value === 'function'
      ? readFunction(value, setting)
      : readDependencyNames(value, setting),
  hedge: orOff(readHedge),
  ...protectionReaders,
};

/** What a call's own options hold beside the policy's. */
export const callReaders: Readers<Policy & { policy: PolicyChoice }> = {
  ...policyReaders,
  policy: nameOrFunction("a policy's name, or a function of the arguments that gives one"),
};

/** A call's options may be just a policy's name. */
export function readCallOptions<T>(
  options: unknown = {},
  setting: Setting,
  readers: Readers<T>,
): Partial<T> {
  return readOptions(typeof options === 'string' ? { policy: options } : options, setting, readers);
}

/** Throws if the user's function does, or gives no name. */
export function choosePolicy(
  choice: PolicyChoice,
  self: unknown,
  args: unknown[],
  setting: Setting,
): string {
  if (typeof choice === 'string') return choice;
  const answer = refusePromise(choice.apply(self, args), `The policy function of ${setting.owner}`);
  return readName(answer, setting.child('policy()'));
}
