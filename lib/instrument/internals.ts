import { createRequire } from 'node:module';
import { isObject } from '../classify/field.js';

/** What a package keeps under a symbol that it does not export. */
export function symbolField(holder: unknown, description: string): unknown {
  if (!isObject(holder)) return undefined;
  const key = Object.getOwnPropertySymbols(holder).find((key) => key.description === description);
  return key && Reflect.get(holder, key);
}

/** The exports of every loaded copy of a CommonJS file, since an SDK may bring a copy of its own. */
export function loadedCopies<T>(path: RegExp): T[] {
  const { cache } = createRequire(process.execPath);
  return Object.keys(cache).flatMap((each) =>
    path.test(withSlashes(each)) ? [cache[each]?.exports as T] : [],
  );
}

export function withSlashes(path: string): string {
  return path.replaceAll('\\', '/');
}
