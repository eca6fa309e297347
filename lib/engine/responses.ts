import { types } from 'node:util';
import { field, isObject } from '../classify/field.js';

/** By its tag, which also holds for undici's own class and does not load fetch. */
export function isResponse(value: unknown): value is Response {
  return (
    typeof value === 'object' &&
    value !== null &&
    (value as { [Symbol.toStringTag]?: unknown })[Symbol.toStringTag] === 'Response'
  );
}

/** Frees the connection of a result that nobody will read. */
export function discard(result: unknown): void {
  try {
    if (isResponse(result)) result.body?.cancel().catch(() => {});
  } catch {
    // It only looked like a Response.
  }
}

/** Whether a caller who catches `error` can reach no response through it, as through a client's error. */
export function holdsNothing(error: unknown): boolean {
  if (!isObject(error)) return true;
  const isPlain = types.isNativeError(error) && error.constructor.name === 'Error';
  return isPlain && !Object.getOwnPropertyNames(error).some((key) => isObject(field(error, key)));
}
