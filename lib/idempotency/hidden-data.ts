// An object's enumerable fields are not all of its data. Two arguments that differ only elsewhere
// would pass for duplicates, and the second caller would get the answer that was meant for the first.
import { types } from 'node:util';

/** `this.#cents`, and the WeakMap that TypeScript, esbuild, SWC and Babel compile it to. */
const PRIVATE_FIELD =
  /\bthis\.#[\p{ID_Continue}$]+(?![\p{ID_Continue}$(])|(?<!Reflect|\b_)\.set\(this,|_\w*private\w*\(this,/iu;
/** The same after minifying, `a(this, b)`. It tells only where the object shows no field at all. */
const HANDS_ITSELF_OVER = /(?<!\.assign)\(this,/;
/** Their content is in their entries. */
const LISTS = new Set<unknown>(['Headers', 'FormData']);
/** The slots that Nest fills on a decorated provider. */
const OUR_SYMBOL = /^Symbol\(nestjs-retryable\./;

/** The message says what kind of value it is. */
export class UnreadableDataError extends Error {}

/** What `value` holds beside its enumerable fields. Throws if there is more, which cannot be read. */
export function hiddenDataOf(value: object): unknown[] {
  if (types.isBoxedPrimitive(value)) return [value.valueOf()];
  if (types.isNativeError(value) || value instanceof Error) {
    // Not the stack, which differs between duplicates.
    const { name, message, cause, errors } = value as AggregateError;
    requireNoPrivateFields(value);
    return [name, message, cause, errors];
  }
  const tag: unknown = Reflect.get(value, Symbol.toStringTag);
  if (LISTS.has(tag)) return [...(value as Iterable<unknown>)];
  const prototypes = prototypesOf(value);
  const looksEmpty = prototypes.length > 0 && Object.keys(value).length === 0;
  // A Promise, a Blob, an iterator or a key: the runtime holds its content.
  if (looksEmpty && tag !== undefined) refuse(value, 'whose content cannot be read');
  requireNoPrivateFields(value);

  const keys = Reflect.ownKeys(value).filter((key) => isHiddenField(value, key));
  for (const prototype of prototypes) {
    // A getter beside fields is worked out from them, and perhaps from the time of day.
    keys.push(...(looksEmpty ? gettersOf(prototype) : []), ...Object.keys(prototype));
  }
  const entries = keys
    .map((key): [string, unknown] => [String(key), Reflect.get(value, key)])
    .filter(([, field]) => field !== undefined && typeof field !== 'function');
  if (entries.length > 0) return [new Set(entries)];
  if (looksEmpty) requireNoPrivateFields(value, HANDS_ITSELF_OVER);
  return [];
}

/** All but `Object.prototype`, which each realm has its own of. */
function prototypesOf(value: object): object[] {
  const prototypes: object[] = [];
  for (let link = Reflect.getPrototypeOf(value); link; link = Reflect.getPrototypeOf(link)) {
    if (Reflect.getPrototypeOf(link) || !Object.hasOwn(link, 'hasOwnProperty'))
      prototypes.push(link);
  }
  return prototypes;
}

function isHiddenField(value: object, key: string | symbol): boolean {
  if (typeof key === 'symbol') return !OUR_SYMBOL.test(String(key));
  return !Object.prototype.propertyIsEnumerable.call(value, key);
}

function gettersOf(prototype: object): string[] {
  const descriptors = Object.entries(Object.getOwnPropertyDescriptors(prototype));
  return descriptors.filter(([, descriptor]) => 'get' in descriptor).map(([key]) => key);
}

/** By class: a list of a thousand instances must not have its source searched each time. */
const searched = new Map<RegExp, WeakSet<object>>([
  [PRIVATE_FIELD, new WeakSet()],
  [HANDS_ITSELF_OVER, new WeakSet()],
]);

/** The language has no way to ask, so the source of each class has to tell. */
export function requireNoPrivateFields(value: object, sign = PRIVATE_FIELD): void {
  const clean = searched.get(sign)!;
  for (const { constructor: type } of prototypesOf(value)) {
    if (typeof type !== 'function' || clean.has(type)) continue;
    if (sign.test(Function.prototype.toString.call(type)))
      refuse(value, 'which has private fields');
    clean.add(type);
  }
}

function refuse(value: object, why: string): never {
  const name =
    value.constructor?.name || String(Reflect.get(value, Symbol.toStringTag) ?? 'a class');
  throw new UnreadableDataError(`an instance of ${name}, ${why}`);
}
