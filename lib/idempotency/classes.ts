import type { Type } from '@nestjs/common';
import { hasMinifiedName, KEEP_NAMES } from '../nest/minified-name.js';
import { readFunction } from '../settings/readers.js';
import type { Reader } from '../settings/setting.js';

/** By the name under which each is stored. */
export type Classes = ReadonlyMap<string, Type>;

export const readClasses: Reader<Classes> = (value, setting) => {
  if (typeof value !== 'object' || value === null || value instanceof Map || value instanceof Set) {
    return setting.reject(value, 'Use a list of classes.');
  }
  if (!Array.isArray(value)) {
    const named = Object.entries(value);
    return new Map(named.map(([name, type]) => [name, readFunction(type, setting.child(name))]));
  }
  const types = value.map((type, index) => readFunction<Type>(type, setting.child(index)));
  if (types.some(hasMinifiedName)) {
    setting.reject(
      value,
      `A minifier has made these names, and the next build will change them. Write classes: { Receipt }, whose keys last, or ${KEEP_NAMES}.`,
    );
  }
  const classes = new Map(types.map((type) => [type.name, type]));
  return classes.size === new Set(types).size
    ? classes
    : setting.reject(value, 'Give each class a name of its own.');
};

/** The name under which the class with this prototype is listed. */
export function listedName(prototype: object, classes: Classes): string | undefined {
  for (const [name, type] of classes) if (type.prototype === prototype) return name;
  return undefined;
}
