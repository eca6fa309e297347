import * as nest from '@nestjs/common';
import { isError } from '../serialization/hidden-data.js';
import { prototypeChain } from '../serialization/storable-copy.js';
import { listedName, type Classes } from './classes.js';
import { decodeValue, encodeValue } from './stored-value.js';

interface ErrorParts {
  /** The names of its class and of that class's ancestors, nearest first. */
  lineage: string[];
  message: string;
  fields: Record<string, unknown>;
}

const LANGUAGE_ERRORS: Classes = new Map(
  Object.entries({ TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError }),
);
/** By their exported names, since a minified bundle has renamed the classes themselves. */
const NEST_ERRORS: Classes = new Map(
  Object.entries(nest).filter(([name]) => name.endsWith('Exception')) as [string, nest.Type][],
);

/** Keeps the fields that are plain data, and so drops sockets and a client's request settings. */
export function encodeError(error: unknown, classes: Classes): string {
  if (!isError(error)) return encodeValue({ thrown: error }, classes);
  const fields = Object.entries(error).filter(([, value]) => isStorable(value, classes));
  const parts: ErrorParts = {
    lineage: lineageOf(error, classes),
    message: error.message,
    fields: { ...Object.fromEntries(fields), name: error.name },
  };
  return encodeValue(parts, classes);
}

/** The error has the nearest class that is in `classes`, in Nest or in the language. */
export function decodeError(text: string, classes: Classes): unknown {
  const parts = decodeValue(text, classes) as ErrorParts | { thrown: unknown };
  if ('thrown' in parts) return parts.thrown;
  const type = parts.lineage.map((name) => classNamed(name, classes)).find(Boolean);
  const error = Reflect.construct(Error, [parts.message], type ?? Error) as Error;
  // Assignment would fail where the class has a getter of the same name.
  return Object.defineProperties(error, Object.getOwnPropertyDescriptors(parts.fields));
}

/** Whether the error would come back as an instance of its own class, rather than of an ancestor. */
export function keepsItsClass(error: unknown, classes: Classes): boolean {
  if (!isError(error)) return true;
  const [name] = lineageOf(error, classes);
  return name === 'Error' || classNamed(name, classes) === error.constructor;
}

function classNamed(name: string, classes: Classes): nest.Type | undefined {
  return classes.get(name) ?? NEST_ERRORS.get(name) ?? LANGUAGE_ERRORS.get(name);
}

function lineageOf(error: object, classes: Classes): string[] {
  return prototypeChain(error).map(
    (link) => listedName(link, classes) ?? listedName(link, NEST_ERRORS) ?? link.constructor.name,
  );
}

function isStorable(value: unknown, classes: Classes): boolean {
  try {
    encodeValue(value, classes);
    return true;
  } catch {
    return false;
  }
}
