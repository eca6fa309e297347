import ms from 'ms';
import type { Reader, Setting } from './setting.js';

/** Milliseconds, or a string such as `'250ms'`, `'3s'` or `'1m'`. */
export type Duration = number | string;
/** A number, also as it comes from the environment (`'3'`). */
export type Numeric = number | string;
/** A boolean, also as it comes from the environment (`'true'`). */
export type Switch = boolean | string;

/** Milliseconds, or undefined for anything that is not a finite duration of zero or more. */
export function toMilliseconds(value: unknown): number | undefined {
  const text = typeof value === 'string' && value.trim().replace(/\s+/, ' ');
  // A bare '1.000' is a thousand in much of the world.
  const parsed = text && !/^[1-9]\d{0,2}\.\d{3}$/.test(text) ? ms(text as ms.StringValue) : value;
  return typeof parsed === 'number' && parsed >= 0 && parsed < Infinity ? parsed : undefined;
}

export const readDuration: Reader<number> = (value, setting) =>
  toMilliseconds(value) ??
  setting.reject(value, "Use milliseconds, or one number with a unit: '250ms', '1.5s', '2m'.");

export const readPositiveDuration: Reader<number> = (value, setting) =>
  readDuration(value, setting) || setting.reject(value, "Use a duration above zero, such as '2s'.");

/** `expected` completes the sentence "Use ...". */
export function numberReader(expected: string, accepts: (n: number) => boolean): Reader<number> {
  return (value, setting) => {
    const parsed = typeof value === 'string' ? parseNumber(value.trim()) : value;
    return typeof parsed === 'number' && accepts(parsed)
      ? parsed
      : setting.reject(value, `Use ${expected}.`);
  };
}

function parseNumber(text: string): number {
  if (text.toLowerCase() === 'infinity') return Infinity;
  return text === '' || /^[1-9]\d{0,2}\.000$/.test(text) ? NaN : Number(text);
}

export function wholeNumberReader(least: number): Reader<number> {
  return numberReader(
    `a whole number of ${least} or more`,
    (n) => Number.isInteger(n) && n >= least,
  );
}

/** `note` follows the range in the message, to say what is counted. */
export function wholeOrInfiniteReader(least: number, note: string = ''): Reader<number> {
  return numberReader(
    `a whole number of ${least} or more${note}, or Infinity`,
    (n) => n >= least && (Number.isInteger(n) || n === Infinity),
  );
}

/** The boolean that a value spells, if it spells one. */
export function toBoolean(value: unknown): boolean | undefined {
  if (typeof value === 'boolean') return value;
  if (typeof value !== 'string' && typeof value !== 'number') return undefined;
  const text = String(value).trim().toLowerCase();
  if (['true', 'yes', 'on', '1'].includes(text)) return true;
  return ['false', 'no', 'off', '0'].includes(text) ? false : undefined;
}

export const readBoolean: Reader<boolean> = (value, setting) =>
  toBoolean(value) ?? setting.reject(value, 'Use true or false.');

export const readName: Reader<string> = (value, setting) =>
  (typeof value === 'string' && value.trim()) || setting.reject(value, 'Use a non-empty string.');

export function choiceReader<const T extends string>(...choices: T[]): Reader<T> {
  return (value, setting) => {
    const text = typeof value === 'string' && value.trim().toLowerCase();
    return (
      choices.find((choice) => choice.toLowerCase() === text) ??
      setting.reject(value, `Use one of ${choices.map((choice) => `'${choice}'`).join(', ')}.`)
    );
  };
}

export function readFunction<F>(value: unknown, setting: Setting): F {
  return typeof value === 'function' ? (value as F) : setting.reject(value, 'Use a function.');
}

/** A duration, or `Infinity` for none. */
export const readLimit: Reader<number> = (value, setting) => {
  // Some libraries read 0 as no limit, and others as no time.
  if (Number(value) === 0 && value !== false) {
    return setting.reject(value, "Use a duration above zero such as '2s', or false for no limit.");
  }
  const off = toBoolean(value) === false || Number(value) === Infinity;
  return off ? Infinity : readPositiveDuration(value, setting);
};
