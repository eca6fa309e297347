/** An end to the copying of an object that holds itself, or of a large one given by mistake. */
const MOST_OBJECTS = 100;

const SET_ASIDE = Symbol('set aside');

type Fields = Record<string, unknown>;

/** Options as they were when it was taken, whatever becomes of the user's objects afterwards. */
export class Snapshot {
  /** A copy, as far as they are plain objects and arrays. Each getter has been read once. */
  readonly value: unknown;
  /** Undefined unless it is of a plain object. */
  readonly keys: readonly string[] | undefined = undefined;
  /** Those of its fields or items. */
  readonly parts: readonly Snapshot[] | undefined = undefined;

  /** Given `aside`, it puts its functions and instances there, and holds none of them. */
  constructor(value: unknown, aside?: object[], room = { objects: MOST_OBJECTS }) {
    const partOf = (part: unknown): Snapshot => new Snapshot(part, aside, room);
    this.value = value;
    if (Array.isArray(value) && room.objects-- > 0) {
      this.parts = Array.from(value, partOf);
      this.value = this.parts.map((part) => part.value);
    } else if (isPlain(value) && room.objects-- > 0) {
      const keys = (this.keys = Object.keys(value));
      const parts = (this.parts = keys.map((key) => partOf(value[key])));
      this.value = Object.fromEntries(keys.map((key, at) => [key, parts[at].value]));
    } else if (aside && Object(value) === value) {
      aside.push(value as object);
      this.value = SET_ASIDE;
    }
  }

  /** False if it holds a function or an instance of a class, and with that whatever those hold. */
  get isData(): boolean {
    const { parts, value } = this;
    return parts ? parts.every(({ isData }) => isData) : Object(value) !== value;
  }

  /**
   * Whether `value` says the same. An instance of a class never does, as it may have changed. Where a
   * function was set aside, any function does, and is put in `aside` for the caller to compare.
   */
  matches(value: unknown, aside?: object[]): boolean {
    if (aside && typeof value === 'function') {
      aside.push(value);
      return this.value === SET_ASIDE;
    }
    return typeof value === 'object' && value !== null
      ? this.matchesParts(value, aside)
      : value === this.value;
  }

  private matchesParts(value: object, aside?: object[]): boolean {
    const { keys, parts } = this;
    if (!parts) return false;
    if (!keys)
      return (
        isList(value, parts.length) && parts.every((part, at) => part.matches(value[at], aside))
      );
    if (!isPlain(value) || !areSameKeys(keys, Object.keys(value))) return false;
    return parts.every((part, at) => part.matches(value[keys[at]], aside));
  }
}

/** Their order counts. */
export function areSameKeys(some: readonly string[], others: readonly string[]): boolean {
  if (some.length !== others.length) return false;
  for (let at = 0; at < some.length; at++) if (some[at] !== others[at]) return false;
  return true;
}

function isPlain(value: unknown): value is Fields {
  return (
    typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype
  );
}

function isList(value: object, length: number): value is unknown[] {
  return Array.isArray(value) && value.length === length;
}
