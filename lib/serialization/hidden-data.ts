// An object's enumerable fields are not all of its data. Two arguments that differ only elsewhere
// would pass for duplicates, and the second caller would get the answer that was meant for the first.
import { types } from 'node:util';
import { prototypeChain } from './storable-copy.js';

/** `money.#cents`, unless it is a method, an accessor or static: those hold no instance's data. */
const PRIVATE_MEMBER = /\.(#[\p{ID_Continue}$]+)/gu;
const NOT_A_FIELD = /(?<=\bstatic\s*)#[\p{ID_Continue}$]+|#[\p{ID_Continue}$]+(?=\s*\()/gu;
/** The WeakMap that TypeScript, esbuild, SWC and Babel compile a `#field` to. */
const COMPILED_FIELD = /(?<!Reflect|\b_)\.set\(this,|_\w*private\w*\(this,/i;
/** The same after minifying, `a(this, b)`. It tells only where the object shows no field at all. */
const HANDS_ITSELF_OVER = /(?<!\.assign)\(this,/;
/** Their content is in their entries. */
const LISTS = new Set<unknown>(['Headers', 'FormData']);
/** What Nest injects for us into a decorated provider. */
const OUR_SYMBOL = /^Symbol\(nestjs-retryable\./;

/** The message says what kind of value it is. */
export class UnreadableDataError extends Error {}

/** As a literal or `JSON.parse` makes it. Asking Node about each built-in class takes far longer. */
export function isPlain(value: object): boolean {
  return Object.getPrototypeOf(value) === Object.prototype;
}

/** What `value` holds beside its enumerable `fields`. Throws if there is more, which cannot be read. */
export function hiddenDataOf(value: object, fields: string[]): unknown[] {
  if (isPlain(value) && countOwnKeys(value) === fields.length) return [];
  if (types.isBoxedPrimitive(value)) return [value.valueOf()];
  if (isError(value)) {
    // Not the stack, which differs between duplicates.
    const { name, message, cause, errors } = value as AggregateError;
    // Node 20 keeps a DOMException's name and message in a WeakMap.
    if (!(value instanceof DOMException)) requireNoPrivateFields(value);
    return [name, message, cause, errors];
  }
  const tag: unknown = Reflect.get(value, Symbol.toStringTag);
  if (LISTS.has(tag)) return [...(value as Iterable<unknown>)];
  const prototypes = prototypesOf(value);
  const looksEmpty = prototypes.length > 0 && fields.length === 0;
  // A Promise, a Blob, an iterator or a key: the runtime holds its content.
  if (looksEmpty && tag !== undefined) refuse(value, 'whose content cannot be read');
  requireNoPrivateFields(value);

  const keys = Reflect.ownKeys(value).filter((key) => isHiddenField(value, key));
  for (const prototype of prototypes) {
    for (const [key, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      // A getter beside fields is worked out from them, or from the time of day, or runs a query.
      if ('get' in descriptor ? looksEmpty : descriptor.enumerable) keys.push(key);
    }
  }
  const entries = keys
    .map((key): [string, unknown] => [String(key), Reflect.get(value, key)])
    .filter(([, field]) => field !== undefined && typeof field !== 'function');
  if (entries.length > 0) return [new Set(entries)];
  if (looksEmpty && prototypes.some((each) => HANDS_ITSELF_OVER.test(sourceOf(each.constructor)))) {
    refuse(value, 'which has private fields');
  }
  return [];
}

/** Not by `Reflect.ownKeys`, which takes several times as long. */
function countOwnKeys(value: object): number {
  return Object.getOwnPropertyNames(value).length + Object.getOwnPropertySymbols(value).length;
}

/** All but `Object.prototype`, which each realm has its own of. */
function prototypesOf(value: object): object[] {
  return prototypeChain(value).filter(
    (link) => Reflect.getPrototypeOf(link) || !Object.hasOwn(link, 'hasOwnProperty'),
  );
}

function isHiddenField(value: object, key: string | symbol): boolean {
  if (typeof key === 'symbol') return !OUR_SYMBOL.test(String(key));
  return !Object.prototype.propertyIsEnumerable.call(value, key);
}

/** By class: a list of a thousand instances must not have its source searched each time. */
const withoutPrivateFields = new WeakSet<object>();

/** The language has no way to ask, so the source of each class has to tell. */
export function requireNoPrivateFields(value: object): void {
  if (Object.getPrototypeOf(value) === Array.prototype) return;
  for (const { constructor: type } of prototypesOf(value)) {
    if (typeof type !== 'function' || withoutPrivateFields.has(type)) continue;
    const source = sourceOf(type);
    const others = new Set(source.match(NOT_A_FIELD));
    const hasField = [...source.matchAll(PRIVATE_MEMBER)].some(([, name]) => !others.has(name));
    if (hasField || COMPILED_FIELD.test(source)) refuse(value, 'which has private fields');
    withoutPrivateFields.add(type);
  }
}

function sourceOf(type: unknown): string {
  return typeof type === 'function' ? Function.prototype.toString.call(type) : '';
}

function refuse(value: object, why: string): never {
  const name =
    value.constructor?.name || String(Reflect.get(value, Symbol.toStringTag) ?? 'a class');
  throw new UnreadableDataError(`an instance of ${name}, ${why}`);
}

export function isError(value: unknown): value is Error {
  return types.isNativeError(value) || value instanceof Error || value instanceof DOMException;
}
