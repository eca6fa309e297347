import { isObject, items } from './field.js';

export const FLAG_HEADER = 'retry-not-allowed';

const MOST_VALUES = 64;

/**
 * The values of one header, from fetch's Headers, AxiosHeaders, gRPC Metadata or a plain object with
 * names in any case. Values that the container has joined with commas stay joined.
 */
export function headerValues(headers: unknown, lowerCaseName: string): string[] {
  if (!isObject(headers)) return [];
  try {
    return lookUp(headers as Record<string, unknown>, lowerCaseName)
      .flatMap((value) => (Array.isArray(value) ? items(value, MOST_VALUES) : [value]))
      .filter((value) => ['string', 'number', 'boolean'].includes(typeof value))
      .map(String);
  } catch {
    return [];
  }
}

function lookUp(headers: Record<string, unknown>, name: string): unknown[] {
  if (typeof headers.get === 'function') return [headers.get(name)];
  return Object.keys(headers)
    .filter((key) => key.length === name.length && key.toLowerCase() === name)
    .map((key) => headers[key]);
}

const TRUE = /(?:^|,)\s*true\s*(?:,|$)/i;

export function hasFlag(headers: unknown): boolean {
  return headerValues(headers, FLAG_HEADER).some((value) => TRUE.test(value));
}
