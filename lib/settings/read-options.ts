import { closest, distance } from 'fastest-levenshtein';
import type { Reader, Setting } from './setting.js';

export type Readers<T> = { [K in keyof T]-?: Reader<T[K]> };

/** Reads an options object. Unknown keys are refused, and `undefined` values are left out. */
export function readOptions<T>(value: unknown, setting: Setting, readers: Readers<T>): Partial<T> {
  const given = readRecord(value, setting);
  const options: Partial<T> = {};
  for (const key of Object.keys(given) as (keyof T & string)[]) {
    if (!Object.hasOwn(readers, key)) {
      const hint = suggest(key, Object.keys(readers));
      setting.child(key).reject(given[key], `There is no such option. ${hint}`);
    }
    if (given[key] !== undefined) options[key] = readers[key](given[key], setting.child(key));
  }
  return options;
}

export function readRecord(value: unknown, setting: Setting): Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
    ? (value as Record<string, unknown>)
    : setting.reject(value, 'Use an object.');
}

/** A sentence that points from a wrong name to the known ones, unless there are none or over `most`. */
export function suggest(name: string, known: string[], most: number = Infinity): string {
  if (typeof name !== 'string' || known.length === 0 || known.length > most) return '';
  const nearest = closest(name, known);
  return distance(name.toLowerCase(), nearest.toLowerCase()) <= 2
    ? `Did you mean '${nearest}'?`
    : `Use one of: ${known.join(', ')}.`;
}
