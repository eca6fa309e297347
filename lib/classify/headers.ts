import { isObject } from './field.js';

export const FLAG_HEADER = 'retry-not-allowed';

/** Node itself accepts no more than 2,000 headers. */
const MOST_ENTRIES = 4000;
const MOST_VALUES = 64;

/**
 * The values of one header, from fetch's Headers, AxiosHeaders, gRPC Metadata or a plain object with
 * names in any case. Values that the container has joined with commas stay joined.
 */
export function headerValues(headers: unknown, lowerCaseName: string): string[] {
  const values: string[] = [];
  if (!isObject(headers)) return values;
  const container = headers as Record<string, unknown>;
  try {
    if (typeof container.get === 'function') {
      collect(container.get(lowerCaseName), values);
    } else if (Array.isArray(headers)) {
      // fetch takes [name, value] pairs, and node:http the same list laid flat.
      const pairs = Array.isArray(headers[0]);
      for (let at = 0; at < Math.min(headers.length, MOST_ENTRIES); at += pairs ? 1 : 2) {
        const [name, value] = pairs ? headers[at] : headers.slice(at, at + 2);
        if (sameName(String(name), lowerCaseName)) collect(value, values);
      }
    } else {
      for (const name of Object.keys(container)) {
        if (sameName(name, lowerCaseName)) collect(container[name], values);
      }
    }
  } catch {
    // Headers that cannot be read say nothing more.
  }
  return values;
}

function sameName(name: string, lowerCaseName: string): boolean {
  return name.length === lowerCaseName.length && name.toLowerCase() === lowerCaseName;
}

function collect(found: unknown, values: string[]): void {
  if (found == null) return;
  for (const value of Array.isArray(found) ? found.slice(0, MOST_VALUES) : [found]) {
    const printable = ['string', 'number', 'boolean'].includes(typeof value);
    if (printable || Buffer.isBuffer(value)) values.push(String(value));
  }
}

const TRUE = /(?:^|,)\s*true\s*(?:,|$)/i;

export function hasFlag(headers: unknown): boolean {
  return headerValues(headers, FLAG_HEADER).some((value) => TRUE.test(value));
}

// Repeated headers arrive joined by commas, but the comma after a weekday belongs to its date.
const SEPARATOR = /(?<!\b(?:mon|tue|wed|thu|fri|sat|sun|[a-z]{3,6}day)),/i;

/** Gives the values of a header by its lower-case name, with those joined by commas taken apart. */
export type HeaderLookup = (name: string) => readonly string[];

const NONE: readonly string[] = [];

/** For asking after many headers, of which a response has few: each `get` would scan them all. */
export function lookupIn(headers: unknown): HeaderLookup {
  const names = namesIn(headers);
  return (name) => {
    if (names && !names.includes(name)) return NONE;
    const members: string[] = [];
    for (const value of headerValues(headers, name)) {
      if (!value.includes(',')) members.push(value.trim());
      else for (const member of value.split(SEPARATOR, 16)) members.push(member.trim());
    }
    return members;
  };
}

/** In lower case. Undefined for a container that can only be asked by name, such as gRPC's. */
function namesIn(headers: unknown): string[] | undefined {
  if (!isObject(headers)) return [];
  try {
    const container = headers as Partial<Headers> & { [Symbol.toStringTag]?: string };
    const tag = container[Symbol.toStringTag];
    if (tag === 'Headers') return [...container.keys!()];
    if (Array.isArray(headers) || (container.get && tag !== 'AxiosHeaders')) return undefined;
    return Object.keys(headers).map((name) => name.toLowerCase());
  } catch {
    return undefined;
  }
}
