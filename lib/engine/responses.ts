import { hasStream } from '../arguments/streams.js';
import { errorsWithin } from '../classify/causes.js';
import { field } from '../classify/field.js';

/** By its tag, which also holds for undici's own class and does not load fetch. */
export function isResponse(value: unknown): value is Response {
  return (value as { [Symbol.toStringTag]?: unknown } | null)?.[Symbol.toStringTag] === 'Response';
}

/** Frees the connection of a result that nobody will read. */
export function discard(result: unknown): void {
  try {
    if (isResponse(result)) result.body?.cancel().catch(() => {});
  } catch {
    // It only looked like a Response.
  }
}

/** Whether a caller who gets `outcome` may read a response through it, as through a client's error. */
export function holdsResponse(outcome: unknown): boolean {
  const parts = (error: unknown): unknown[] => [error, field(error, 'response')];
  return hasStream(errorsWithin(outcome).flatMap(parts));
}
