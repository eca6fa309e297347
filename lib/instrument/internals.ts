import { Module } from 'node:module';
import { isObject } from '../classify/field.js';

/** What a package keeps under a symbol that it does not export. */
export function symbolField(holder: unknown, description: string): unknown {
  if (!isObject(holder)) return undefined;
  const key = Object.getOwnPropertySymbols(holder).find((key) => key.description === description);
  return key && Reflect.get(holder, key);
}

/** By way of `Module`: webpack replaces a call of the imported `createRequire` with `undefined`. */
export function nodeRequire(): NodeJS.Require {
  return Module.createRequire(process.execPath);
}

/** The loaded CommonJS files. A test suite starts hundreds of apps, and seldom loads a file between two. */
let loaded = {
  keys: [] as string[],
  paths: [] as string[],
  matches: new WeakMap<RegExp, string[]>(),
};

/** Takes in the files that have been loaded since. Gives the paths of all, written with `/`. */
export function listLoadedFiles(): string[] {
  const keys = Reflect.ownKeys(nodeRequire().cache) as string[];
  if (keys.length !== loaded.keys.length || keys.at(-1) !== loaded.keys.at(-1)) {
    loaded = { keys, paths: keys.map(withSlashes), matches: new WeakMap() };
  }
  return loaded.paths;
}

/** The exports of every copy of a file, as of `listLoadedFiles`, since an SDK may bring a copy of its own. */
export function loadedCopies<T>(path: RegExp): T[] {
  const { keys, paths, matches } = loaded;
  const found = matches.get(path) ?? keys.filter((_, at) => path.test(paths[at]));
  matches.set(path, found);
  if (found.length === 0) return [];
  const { cache } = nodeRequire();
  return found.flatMap((key) => (cache[key] ? [cache[key].exports as T] : []));
}

export function withSlashes(path: string): string {
  return path.replaceAll('\\', '/');
}
