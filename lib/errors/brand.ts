import { types } from 'node:util';

const marks: Record<string, symbol> = {};

/**
 * Makes `instanceof type` hold across the ESM and CommonJS builds, which can both be loaded in one
 * process. `name` is spelt out, since a minifier renames classes.
 */
export function brand(type: { prototype: object }, name: string): void {
  const mark = markOf(name);
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: unknown): boolean {
      // A subclass inherits this method, but does not stand for all that bear the mark.
      if (this !== type) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === 'object' && value !== null && mark in value;
    },
  });
}

/** As `instanceof`, for any thrown value: a revoked proxy would make that throw. */
export function hasBrand(value: object, name: string): boolean {
  return !types.isProxy(value) && markOf(name) in value;
}

function markOf(name: string): symbol {
  return (marks[name] ??= Symbol.for(`nestjs-retryable.${name}`));
}
