// Values as text, in the format of @ungap/structured-clone: a JSON list of `[type, content]` rows
// that refer to each other by index. Two types are added, for what that format loses in JSON.
import { deserialize as fromRows, serialize as toRows } from '@ungap/structured-clone';
import { storableCopy } from './storable-copy.js';

export { UnstorableValueError } from './storable-copy.js';

type Row = [type: number | string, content?: unknown];

/** The type whose content is the value itself. */
const AS_IS = 0;
/** In order: undefined, primitive, array, object, Date, Map, Set, BigInt. */
const WRITTEN_TYPES = new Set<Row[0]>([-1, AS_IS, 1, 2, 3, 5, 6, 8, '-0', 'Uint8Array']);

/**
 * The text holds no NUL or lone surrogate, so it is safe in a PostgreSQL `text` column or as a
 * string within `jsonb`. Throws `UnstorableValueError`, with a path that starts at `name`.
 */
export function serialize(value: unknown, name: string): string {
  const rows = toRows(storableCopy(value, name)) as Row[];
  return JSON.stringify(rows.map(toStoredRow));
}

export function deserialize(text: string): unknown {
  const rows = (JSON.parse(text) as Row[]).map(fromStoredRow);
  return fromRows(rows as Parameters<typeof fromRows>[0]);
}

function toStoredRow(row: Row): Row {
  const [type, content] = row;
  if (type === 'String') return ['Buffer', content];
  if (type === 'Number') return ['-0'];
  return typeof content === 'number' && !Number.isFinite(content) ? ['Number', `${content}`] : row;
}

function fromStoredRow(row: Row): Row {
  const [type, content] = row;
  if (type === 'Buffer') return [AS_IS, Buffer.from(content as string, 'base64')];
  if (type === 'Number') return [AS_IS, Number(content)];
  // The library would construct any global that a row names.
  if (WRITTEN_TYPES.has(type)) return row;
  throw new SyntaxError(`The stored value has a row of unknown type ${JSON.stringify(type)}`);
}
