import { field, isObject } from '../../classify/field.js';
import type { Leftovers } from '../../context/leftovers.js';
import { leftoversOf, type Scope } from '../../context/scope.js';

// A stream that the method opens is new on each attempt. One from a closure or a field is not, and
// the retry would upload what is left of it, often nothing, as a success. Only the retry shows which
// it is: so it is stopped as it reaches for a stream that an earlier attempt has read, before it has
// sent a byte, and the call ends with the earlier failure.

const readers = new WeakMap<object, Scope>();

/** `streamedTo` is the request's method and URL, if its body has no stated length. */
export function noteUpload(scope: Scope, streamedTo?: string): void {
  const leftovers = leftoversOf(scope);
  if (leftovers) leftovers.hasUploaded = true;
  if (streamedTo) leftovers?.noteStreamedTo(streamedTo);
}

/** For a stream, a generator or an open file that is about to be read. */
export function noteRead(scope: Scope, source: object): void {
  const earlier = readers.get(source);
  readers.set(source, scope);
  if (!earlier || earlier === scope) return;
  // With no upload, a live stream may be one that each attempt rightly takes up, such as a log.
  const isOver = Boolean(field(source, 'readableEnded') || field(source, 'destroyed'));
  refuseRetry(scope, (left, retry) => (isOver || left.hasUploaded) && isBefore(earlier, retry));
}

export function isReadOnce(body: unknown): body is object {
  return isObject(body) && (Symbol.asyncIterator in body || 'pipe' in body);
}

/** A new stream around a spent source may show itself only by having no data. */
export function noteEmptyUpload(scope: Scope, target: string): void {
  refuseRetry(scope, ({ streamedTo }) => streamedTo.has(target));
}

function refuseRetry(scope: Scope, isSpent: (left: Leftovers, retry: Scope) => boolean): void {
  for (let each: Scope | undefined = scope; each; each = each.parent) {
    const left = each.number > 1 && !each.ended ? each.operation.leftovers : undefined;
    if (!left || !isSpent(left, each)) continue;
    left.refusedRetry = 'spentStream';
    const reason = new Error('This request was not sent: an earlier attempt has read its body');
    return each.abort({ cause: 'cancelled', reason });
  }
}

function isBefore(scope: Scope | undefined, retry: Scope): boolean {
  while (scope && scope.operation !== retry.operation) scope = scope.parent;
  return scope !== undefined && scope.number < retry.number;
}
