import { SITES, type ListedSite } from '../context/sites.js';
import type { Method } from '../engine/call.js';
import { RetryConfigError } from '../settings/setting.js';
import { injectBinding } from './binding.js';
import { hasMinifiedName, KEEP_NAMES } from './minified-name.js';

/** A class, by way of what all of its instances share. */
export interface Owner {
  readonly name: string;
  readonly prototype: object;
}

/** Where one of our decorators was put. */
export class Site implements ListedSite {
  readonly method: Method;
  readonly owner: Owner;

  constructor(
    private readonly decorator: string,
    readonly target: object,
    readonly key: string | symbol,
    private readonly descriptor: PropertyDescriptor | undefined,
  ) {
    if (typeof descriptor?.value !== 'function') {
      throw new RetryConfigError(
        `${decorator} is not on a method. Put it on one, with experimentalDecorators on; for a property or a plain function, use RetryService.execute.`,
      );
    }
    this.method = descriptor.value as Method;
    this.owner = ownerOf(target);
  }

  /** `Class.method`. An inherited method goes by the class of its instance. */
  nameIn(owner: Owner = this.owner): string {
    return `${owner.name || this.owner.name}.${String(this.key)}`;
  }

  /** For a decorator that stores under `nameIn(owner)`, which the next build must find again. */
  requireLastingName(owner: Owner): void {
    if (!hasMinifiedName(owner.name ? owner : this.owner)) return;
    throw new RetryConfigError(
      `${this.nameIn(owner)} stores under the name of its class, which a minifier has made and the next build will change. Give it a name of its own, ${this.decorator}({ name }), or ${KEEP_NAMES}.`,
    );
  }

  /** `problem` follows the decorator's name, and ends with the fix. */
  refuse(problem: string): never {
    throw new RetryConfigError(`${this.nameIn()}: ${this.decorator} ${problem}`);
  }

  /** A call of a generator runs none of its body, and so would pass for work that is done. */
  refuseGenerator(): void {
    if (!String(Reflect.get(this.method, Symbol.toStringTag)).includes('Generator')) return;
    this.refuse(
      'is on a generator. Put it on an async method that reads the generator to its end.',
    );
  }

  /** The uses of `decorator` that are written below this one, on the same method. */
  below(decorator: string): Site[] {
    return declarationsOf<Site>(this.owner.prototype, SITES).filter(
      (site) =>
        site.decorator === decorator && site.target === this.target && site.key === this.key,
    );
  }

  /** Puts `wrapper` in the method's place, with its name and all that other decorators have put on it. */
  replaceWith(wrapper: Method): void {
    const { method } = this;
    Object.defineProperties(wrapper, {
      name: { value: method.name },
      length: { value: method.length },
      // Tells a decorator above that the method is `async`, or a generator.
      [Symbol.toStringTag]: { value: Reflect.get(method, Symbol.toStringTag) as unknown },
    });
    Object.assign(wrapper, method);
    for (const key of Reflect.getOwnMetadataKeys(method) as unknown[]) {
      Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
    }
    this.descriptor!.value = wrapper;
    this.declare(SITES, this);
    if (typeof this.target !== 'function') injectBinding(this.target);
  }

  /** Lists `declaration` under `kind`, for start-up to find. */
  declare<T>(kind: symbol, declaration: T): void {
    const { prototype } = this.owner;
    Reflect.defineMetadata(kind, [...declarationsOf(prototype, kind), declaration], prototype);
  }
}

export function ownerOf(instance: object): Owner {
  return typeof instance === 'function' ? instance : instance.constructor;
}

/** The declarations of an object's own class, then those of each base class in turn. */
export function nearestFirst<T>(instance: object, kind: symbol): T[] {
  const all = declarationsOf<T>(instance, kind);
  if (all.length === 0) return all;
  const inherited = nearestFirst<T>(Object.getPrototypeOf(instance) as object, kind);
  return [...all.slice(inherited.length), ...inherited];
}

/** What was declared under `kind` on an object's class and its base classes. */
export function declarationsOf<T>(instance: object, kind: symbol): T[] {
  return (Reflect.getMetadata(kind, instance) as T[] | undefined) ?? [];
}
