export function isObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null;
}

/** A property of anything at all. One that throws (a getter, a revoked proxy) reads as absent. */
export function field(value: unknown, key: string | number): unknown {
  if (!isObject(value)) return undefined;
  try {
    return (value as Record<string | number, unknown>)[key];
  } catch {
    return undefined;
  }
}

/** A thrown object. Any of its properties may be missing, or of another type. */
export type Thrown = Record<string, unknown>;

/** For many properties of one value, where `field` would double the time. Undefined if one throws. */
export function readFields<T>(value: unknown, read: (fields: Thrown) => T): T | undefined {
  if (!isObject(value)) return undefined;
  try {
    return read(value as Thrown);
  } catch {
    return undefined;
  }
}

/** The start of a string, or ''. Cut short, since a message may hold a whole body. */
export function text(value: unknown, most: number = 512): string {
  return typeof value === 'string' ? value.slice(0, most) : '';
}

export function textField(value: unknown, key: string, most?: number): string {
  return text(field(value, key), most);
}

export function numberField(value: unknown, key: string): number | undefined {
  const number = field(value, key);
  return typeof number === 'number' ? number : undefined;
}

/** The first `most` items of an array, and none of anything else. */
export function items(list: unknown, most: number): unknown[] {
  const length = isObject(list) ? Math.min(numberField(list, 'length') ?? 0, most) : 0;
  const found: unknown[] = [];
  for (let index = 0; index < length; index++) found.push(field(list, index));
  return found;
}
