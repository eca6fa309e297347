import { runInThisContext } from 'node:vm';

/** Where every copy of undici, Node's own included, keeps the dispatcher that it uses by default. */
const KEYS = [Symbol.for('undici.globalDispatcher.1'), Symbol.for('undici.globalDispatcher.2')];

/** The properties that may hold a default dispatcher. */
export function globalDispatchers(): [holder: object, key: symbol][] {
  // Under jest, Node's fetch belongs to another realm than `globalThis`.
  const main = runInThisContext('globalThis') as object;
  // Node loads its undici, which makes the dispatcher, when one of its classes is first read.
  Reflect.get(main, 'Response');
  const realms = [...new Set([main, globalThis])];
  return realms.flatMap((realm) => KEYS.map((key): [object, symbol] => [realm, key]));
}
