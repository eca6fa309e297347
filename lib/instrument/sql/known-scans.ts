import { scan, type Scan } from './scan.js';
import type { Dialect } from './tokens.js';

const MOST_TEXTS = 500;
/** To look up a longer text takes as long as to scan its start. */
const LONGEST_TEXT = 1000;

const OPENS_STRING: Record<Dialect, RegExp> = { postgres: /'|\$\w*\$/, mysql: /['"]/ };

const known: Record<Dialect, Map<string, Scan>> = { postgres: new Map(), mysql: new Map() };

/** As `scan`, but once for each of the few texts that an app sends over and over. */
export function scanOnce(sql: string, dialect: Dialect): Readonly<Scan> {
  // Quoted text may be a user's data, which is neither sent again nor ours to keep.
  if (sql.length > LONGEST_TEXT || OPENS_STRING[dialect].test(sql)) return scan(sql, dialect);
  const scans = known[dialect];
  let found = scans.get(sql);
  if (!found) {
    if (scans.size >= MOST_TEXTS) scans.clear();
    scans.set(sql, (found = scan(sql, dialect)));
  }
  return found;
}
