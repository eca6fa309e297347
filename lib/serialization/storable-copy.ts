import { types } from 'node:util';

const MAX_BYTES = 1024 * 1024;
const MAX_DEPTH = 100;
/** What a value costs beside its content, as its separator does in JSON. */
const BYTES_PER_VALUE = 1;

/** A value that would not come back as it was given. The message names its path and the fix. */
export class UnstorableValueError extends TypeError {}

/**
 * A copy that holds only data, with -0 boxed and each Buffer as a boxed base64 string. Shared references and
 * cycles are kept, so the work is bounded by the size limit. `name` is the root of paths in errors.
 */
export function storableCopy(value: unknown, name: string): unknown {
  return new Copier(name).copy(value);
}

/** Nearest first. */
export function prototypeChain(value: object): object[] {
  const prototype = Reflect.getPrototypeOf(value);
  return prototype ? [prototype, ...prototypeChain(prototype)] : [];
}

class Copier {
  private readonly copies = new Map<object, unknown>();
  private readonly path: (string | number)[] = [];
  private bytes = 0;

  constructor(private readonly name: string) {}

  copy(value: unknown): unknown {
    this.count(BYTES_PER_VALUE);
    switch (typeof value) {
      case 'function':
      case 'symbol':
        return this.refuse(`is a ${typeof value}`, 'Use plain data.');
      case 'object':
        return value && (this.copies.get(value) ?? this.copyObject(value));
      case 'string':
      case 'number':
      case 'bigint':
        this.count(Buffer.byteLength(String(value)));
    }
    // The serialiser would take it for a 0 that it has already written.
    return Object.is(value, -0) ? Object(value) : value;
  }

  private copyObject(value: object): unknown {
    if (this.path.length > MAX_DEPTH) {
      this.refuse(`is nested more than ${MAX_DEPTH} levels deep`, 'Flatten it.');
    }
    if (Array.isArray(value)) {
      const array = this.begin(value, 2, [] as unknown[]);
      for (const item of value) array.push(this.copyAt(array.length, item));
      return array;
    }
    if (types.isSet(value)) {
      const set = this.begin(value, 2, new Set());
      for (const item of value) set.add(this.copyAt(set.size, item));
      return set;
    }
    if (types.isMap(value)) {
      const map = this.begin(value, 2, new Map());
      for (const [key, item] of value) {
        map.set(this.copyAt(map.size, key), this.copyAt(map.size, item));
      }
      return map;
    }
    if (types.isDate(value)) {
      this.count(8);
      return this.begin(value, 2, new Date(value));
    }
    if (types.isUint8Array(value)) {
      this.count(value.length);
      return Buffer.isBuffer(value)
        ? this.begin(value, 4, Object(value.toString('base64')))
        : this.begin(value, 3, value);
    }
    // With no prototype, '__proto__' is a key like any other.
    const record = this.begin(value, 1, Object.create(null) as Record<string, unknown>);
    for (const key of Object.keys(value)) {
      this.count(Buffer.byteLength(key));
      record[key] = this.copyAt(key, (value as Record<string, unknown>)[key]);
    }
    return record;
  }

  /**
   * The last `builtIns` prototypes of the chain come back with the value; any behaviour before them
   * would be lost. They are counted rather than compared, since each realm (jest) has its own.
   */
  private begin<T>(value: object, builtIns: number, copy: T): T {
    const hasBehaviour = (prototype: object): boolean =>
      Reflect.ownKeys(prototype).some((key) => key !== 'constructor');
    if (prototypeChain(value).slice(0, -builtIns).some(hasBehaviour)) {
      this.refuse(
        `is an instance of ${value.constructor?.name || 'a class'}, which has methods`,
        'Use its id, or its fields in a plain object.',
      );
    }
    this.copies.set(value, copy);
    return copy;
  }

  private copyAt(key: string | number, value: unknown): unknown {
    this.path.push(key);
    const copy = this.copy(value);
    this.path.pop();
    return copy;
  }

  private count(bytes: number): void {
    this.bytes += bytes;
    if (this.bytes > MAX_BYTES) {
      this.refuse('takes the data past 1 MB', 'Store it elsewhere and use its id.');
    }
  }

  private refuse(problem: string, fix: string): never {
    const steps = this.path.map((key) => {
      if (typeof key === 'number') return `[${key}]`;
      return /^[a-z_$][\w$]{0,39}$/i.test(key)
        ? `.${key}`
        : `[${JSON.stringify(key.slice(0, 40))}]`;
    });
    if (steps.length > 12) steps.splice(8, steps.length - 12, '(...)');
    const path = this.name + steps.join('');
    throw new UnstorableValueError(`${path} ${problem}, so it cannot be stored. ${fix}`);
  }
}
