import { isObject } from '../../classify/field.js';
import { leftoversAround, type Scope } from '../../context/scope.js';

// A stream that the method opens is new on each attempt. One from a closure or a field is not, and
// the retry would upload what is left of it, often nothing, as a success. Only the retry shows which
// it is: so it is stopped as it reaches for a stream that an earlier attempt has read, before it has
// sent a byte, and the call ends with the earlier failure.

const MOST_UPLOADS = 100;

const readers = new WeakMap<object, Scope>();

export function noteUpload(scope: Scope, method: string, path: string): void {
  for (const { uploads } of leftoversAround(scope)) {
    if (uploads.size < MOST_UPLOADS) uploads.add(uploadOf(method, path));
  }
}

/** For a stream, a generator or a `Request` that is about to be read. */
export function noteRead(scope: Scope, body: object): void {
  const earlier = readers.get(body);
  readers.set(body, scope);
  if (!earlier || earlier === scope) return;
  refuseRetry(scope, (retry) => isInEarlierAttempt(earlier, retry));
}

export function isReadOnce(body: unknown): body is object {
  return isObject(body) && (Symbol.asyncIterator in body || 'pipe' in body);
}

/** A new stream around a spent source, such as a generator, shows itself only by having no data. */
export function noteEmptyUpload(scope: Scope, method: string, path: string): void {
  refuseRetry(scope, ({ operation }) => operation.leftovers!.uploads.has(uploadOf(method, path)));
}

/** Refuses the enclosing retry, of a call that has uploaded before, for which `isSpent` holds. */
function refuseRetry(scope: Scope, isSpent: (retry: Scope) => boolean): void {
  for (let each: Scope | undefined = scope; each; each = each.parent) {
    const leftovers = each.number > 1 && !each.ended ? each.operation.leftovers : undefined;
    if (leftovers?.uploads.size && isSpent(each)) return leftovers.refuseSpentBody(each);
  }
}

function isInEarlierAttempt(scope: Scope | undefined, retry: Scope): boolean {
  while (scope && scope.operation !== retry.operation) scope = scope.parent;
  return scope !== undefined && scope.number < retry.number;
}

/** Without the query, since a signed URL is new on each attempt. */
function uploadOf(method: string, path: string): string {
  return `${method} ${path.split('?', 1)[0]}`;
}
