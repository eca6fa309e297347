import * as nest from '@nestjs/common';
import { types } from 'node:util';
import { decodeValue, encodeValue, type Classes } from './stored-value.js';

interface ErrorParts {
  /** The names of its class and of that class's ancestors, nearest first. */
  lineage: string[];
  message: string;
  fields: Record<string, unknown>;
}

const LANGUAGE_ERRORS = { TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError };

/** Keeps the fields that are plain data, and so drops sockets and a client's request settings. */
export function encodeError(error: unknown, classes: Classes): string {
  if (!isError(error)) return encodeValue({ thrown: error }, classes);
  const fields = Object.entries(error).filter(([, value]) => isStorable(value, classes));
  const parts: ErrorParts = {
    lineage: lineageOf(error),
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
  const { name } = error.constructor;
  return name === 'Error' || classNamed(name, classes) === error.constructor;
}

function isError(value: unknown): value is Error {
  return types.isNativeError(value) || value instanceof Error;
}

function classNamed(name: string, classes: Classes): nest.Type | undefined {
  if (classes.has(name)) return classes.get(name);
  const known: object = name.endsWith('Exception') ? nest : LANGUAGE_ERRORS;
  return Object.hasOwn(known, name) ? (known as Record<string, nest.Type>)[name] : undefined;
}

function lineageOf(error: object): string[] {
  const names: string[] = [];
  for (let link = Reflect.getPrototypeOf(error); link; link = Reflect.getPrototypeOf(link)) {
    names.push(link.constructor.name);
  }
  return names;
}

function isStorable(value: unknown, classes: Classes): boolean {
  try {
    encodeValue(value, classes);
    return true;
  } catch {
    return false;
  }
}
