import type { Kind } from './verdict.js';

export function words(list: string): string[] {
  return list.trim().split(/\s+/);
}

/** A lookup of kinds, from lists of names or codes that are separated by white space. */
export function kindTable(lists: Partial<Record<Kind, string>>): ReadonlyMap<string, Kind> {
  return new Map(
    Object.entries(lists).flatMap(([kind, list]) =>
      words(list).map((word) => [word, kind as Kind] as const),
    ),
  );
}

/** One pattern made of several, so that each can have a line of its own. */
export function anyOf(...patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map((pattern) => pattern.source).join('|'));
}
