import { readOptions } from '../settings/read-options.js';
import { choiceReader, numberReader, readDuration, toMilliseconds } from '../settings/readers.js';
import type { Reader, Setting } from '../settings/setting.js';
import { refusePromise } from '../settings/user-function.js';
import { Backoff, type BackoffFunction, type Jitter } from './backoff.js';
import { between, grown, jittered, type Schedule } from './schedule.js';

const max = readDuration;
const factor = numberReader('a number of 1 or more', (n) => n >= 1 && n < Infinity);
const jitter = choiceReader<Jitter>('none', 'equal', 'full');

const asGiven: Reader<unknown> = (value) => value;
const PARTS = { strategy: asGiven, base: asGiven, tuning: asGiven };

type Builder = (base: number, tuning: unknown, setting: Setting, label: string) => Schedule;

const builders: Record<Backoff['strategy'], Builder> = {
  fixed(base, tuning, setting, label) {
    return jittered(label, readOptions(tuning, setting, { jitter }).jitter ?? 'none', () => base);
  },

  linear(base, tuning, setting, label) {
    const given = readOptions(tuning, setting, { max, jitter });
    const cap = checkedCap(given.max ?? Number.MAX_SAFE_INTEGER, base, setting);
    return jittered(label, given.jitter ?? 'none', (failed) => grown(base, failed, 1, cap));
  },

  exponential(base, tuning, setting, label) {
    const given = readOptions(tuning, setting, { max, factor, jitter });
    const cap = checkedCap(given.max ?? defaultCap(base), base, setting);
    return jittered(label, given.jitter ?? 'equal', (failed) =>
      grown(base, given.factor ?? 2, failed - 1, cap),
    );
  },

  random(base, tuning, setting, label) {
    const given = readOptions(tuning, setting, { max });
    const cap = checkedCap(max(given.max, setting.child('max')), base, setting);
    return { label, longest: () => cap, wait: () => between(base, cap) };
  },

  decorrelated(base, tuning, setting, label) {
    const given = readOptions(tuning, setting, { max, factor });
    const cap = checkedCap(given.max ?? defaultCap(base), base, setting);
    const growth = given.factor ?? 3;
    return {
      label,
      longest: (failed) => grown(base, growth, failed, cap),
      wait: (_failed, _error, previous = base) =>
        between(base, grown(Math.max(base, previous), growth, 1, cap)),
    };
  },
};

function defaultCap(base: number): number {
  return Math.max(30_000, 32 * base);
}

function checkedCap(cap: number, base: number, setting: Setting): number {
  return cap >= base ? cap : setting.child('max').reject(cap, `Use ${base} ms or more.`);
}

function custom(wait: BackoffFunction, setting: Setting): Schedule {
  return {
    label: 'function',
    longest: () => undefined,
    wait: (failed, error) => readDuration(refusePromise(wait(failed, error)), setting),
  };
}

export const readBackoff: Reader<Schedule> = (value, setting) => {
  if (typeof value === 'function') {
    if (!Object.values(Backoff).includes(value as never))
      return custom(value as BackoffFunction, setting);
    setting.reject(value, 'Call it: Backoff.exponential(200), not Backoff.exponential.');
  }
  const fixedMs = toMilliseconds(value);
  if (fixedMs !== undefined) return build('fixed', fixedMs, {}, setting);
  if (!isBackoff(value)) {
    return setting.reject(value, "Use a duration ('250ms'), a Backoff builder or a function.");
  }
  // As plain data from a config file, it may lack `tuning` or have that one level too high.
  const { tuning = {} } = readOptions(value, setting, PARTS);
  return build(value.strategy, readDuration(value.base, setting), tuning, setting);
};

function build(
  strategy: Backoff['strategy'],
  base: number,
  tuning: unknown,
  setting: Setting,
): Schedule {
  return builders[strategy](base, tuning, setting, `${strategy}(${base} ms)`);
}

function isBackoff(value: unknown): value is Backoff {
  return Object.hasOwn(builders, (value as Backoff | null)?.strategy ?? '');
}
