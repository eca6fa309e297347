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

export function lookupIn(headers: unknown): HeaderLookup {
  return (name) =>
    headerValues(headers, name).flatMap((value) =>
      value.split(SEPARATOR, 16).map((member) => member.trim()),
    );
}
