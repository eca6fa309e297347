import * as nest from '@nestjs/common';
import { field, isObject } from '../classify/field.js';
import { loaded } from '../instrument/microservices/load.js';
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
function nestErrors(): Classes {
  const exported = Object.entries({ ...loaded.microservices, ...nest });
  // Replayed as itself, that one would have kafkajs deliver the message for as long as it is stored.
  const isReplayed = (name: string): boolean =>
    name.endsWith('Exception') && name !== 'KafkaRetriableException';
  return new Map(exported.filter(([name]) => isReplayed(name)) as [string, nest.Type][]);
}

/** Keeps the fields that are plain data, and so drops sockets and a client's request settings. */
export function encodeError(error: unknown, classes: Classes): string {
  if (!isError(error)) return encodeValue({ thrown: error }, classes);
  const fields = storableFields(error, classes);
  // What an RpcException sends, of which gRPC's `metadata` must not cost the `code`.
  const sent = field(error, 'error');
  if (typeof field(error, 'getError') === 'function' && isObject(sent) && !isError(sent))
    fields.error ??= storableFields(sent, classes);
  const parts: ErrorParts = {
    lineage: lineageOf(error, classes),
    message: error.message,
    fields: { ...fields, name: error.name },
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
  return classes.get(name) ?? nestErrors().get(name) ?? LANGUAGE_ERRORS.get(name);
}

function lineageOf(error: object, classes: Classes): string[] {
  const ofNest = nestErrors();
  return prototypeChain(error).map(
    (link) => listedName(link, classes) ?? listedName(link, ofNest) ?? link.constructor.name,
  );
}

function storableFields(holder: object, classes: Classes): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(holder).filter(([, value]) => isStorable(value, classes)),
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
