import { FLAG_HEADER, headerValues } from '../../classify/headers.js';
import { DEADLINE_HEADER } from '../../wire/request-headers.js';

// A request carries what its scope says and nothing else. Copies of our headers that it already has
// were forwarded from an incoming request, or left by a redirect: stale, or a stranger's.

export const OWN_HEADERS = [FLAG_HEADER, DEADLINE_HEADER];
const OWN_LENGTHS = new Set(OWN_HEADERS.map((name) => name.length));

/** Gives a header of an outgoing request, however its client holds them. */
export type HeaderReader = (lowerCaseName: string) => string | undefined;

export function headerReader(headers: unknown): HeaderReader {
  return (name) => headerValues(headers, name)[0];
}

/** A request to a forward proxy has the real URL for its path. */
export function isProxied(path: string): boolean {
  return path[0] !== '/' && path.includes('://');
}

/** `given` is an object, a list of pairs or a flat list. It is never changed. */
export function withOwnHeaders(given: unknown, own: Record<string, string> | undefined): unknown {
  const headers = given ?? {};
  if (!(Symbol.iterator in (headers as object))) {
    const names = Object.keys(headers);
    if (!own && !names.some(isOwn)) return given;
    const changed: Record<string, unknown> = {};
    for (const name of names) if (!isOwn(name)) changed[name] = Reflect.get(headers, name);
    return Object.assign(changed, own);
  }
  const items = [...(headers as Iterable<unknown>)];
  const flat = Array.isArray(items[0]) ? items.flat() : items;
  const kept = flat.filter((_, at) => !isOwn(String(flat[at - (at % 2)])));
  return [...kept, ...Object.entries(own ?? {}).flat()];
}

function isOwn(name: string): boolean {
  return OWN_LENGTHS.has(name.length) && OWN_HEADERS.includes(name.toLowerCase());
}
