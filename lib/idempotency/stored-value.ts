// The serialiser brings an instance back as a plain object. That would undo @Exclude() and all else
// that goes by the class, so an instance is stored only if its class can be given back to it.
import { types } from 'node:util';
import { deserialize, serialize, UnstorableValueError } from '../serialization/serialization.js';
import { listedName, type Classes } from './classes.js';

/** Throws for a value that would not come back as it is. */
export function encodeValue(value: unknown, classes: Classes): string {
  return serialize({ value, instances: findInstances(value, classes) }, 'result');
}

export function decodeValue(text: string, classes: Classes): unknown {
  const stored = deserialize(text) as { value: unknown; instances: [object, string][] };
  for (const [instance, name] of stored.instances) {
    const type = classes.get(name);
    if (!type) throw new Error(`it holds an instance of ${name}, which is not in \`classes\``);
    Object.setPrototypeOf(instance, type.prototype as object);
  }
  return stored.value;
}

function findInstances(root: unknown, classes: Classes): [object, string][] {
  const instances: [object, string][] = [];
  const found = new Set<object>();
  const visit = (value: unknown): void => {
    if (typeof value === 'object' && value !== null) found.add(value);
  };
  visit(root);
  for (const value of found) {
    if (types.isDate(value) || ArrayBuffer.isView(value)) continue;
    if (Array.isArray(value) || types.isMap(value) || types.isSet(value)) {
      for (const item of value) visit(item);
      continue;
    }
    const prototype = Reflect.getPrototypeOf(value);
    if (prototype && Reflect.getPrototypeOf(prototype)) {
      const listed = listedName(prototype, classes);
      if (listed === undefined) {
        const name = prototype.constructor?.name;
        throw new UnstorableValueError(
          `The result holds an instance of ${name}. Return plain data or, if the class has ` +
            `only fields, add the option classes: [${name}].`,
        );
      }
      instances.push([value, listed]);
    }
    Object.values(value).forEach(visit);
  }
  return instances;
}
