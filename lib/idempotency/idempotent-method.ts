import { ownerOf, type Site } from '../nest/decorated-method.js';
import { readOptions, type Readers } from '../settings/read-options.js';
import { readBoolean, readFunction, readName } from '../settings/readers.js';
import { RetryConfigError, Setting } from '../settings/setting.js';
import { readClasses, type Classes } from './classes.js';
import { readTtl } from './idempotency.options.js';

/** The kind of declaration, and the metadata by which a route's handler names its own. */
export const IDEMPOTENT = Symbol.for('nestjs-retryable.idempotent');

type OfArguments = (this: unknown, ...args: unknown[]) => unknown;

interface MethodSettings {
  required: boolean;
  safeToRepeat: boolean;
  transactional: boolean;
  key: OfArguments;
  fingerprint: OfArguments;
  ttl: number;
  name: string;
  classes: Classes;
}

const readers: Readers<MethodSettings> = {
  required: readBoolean,
  safeToRepeat: readBoolean,
  transactional: readBoolean,
  key: readFunction,
  fingerprint: readFunction,
  ttl: readTtl,
  name: readName,
  classes: readClasses,
};

/** One `@Idempotent` method. Without `key`, it is a route's handler. */
export class IdempotentMethod {
  readonly options: Partial<MethodSettings>;
  readonly classes: Classes;

  constructor(
    readonly site: Site,
    options: unknown,
  ) {
    const setting = new Setting(site.nameIn());
    this.options = readOptions(options, setting, readers);
    const { key, required, fingerprint, classes = new Map() } = this.options;
    this.classes = classes;
    if (key && required !== undefined) {
      setting.child('required').reject(required, 'It is for the header. Remove it, or remove key.');
    }
    if (!key && fingerprint) {
      setting.child('fingerprint').reject(fingerprint, 'It goes with key. Remove it, or add key.');
    }
    if (typeof site.target === 'function') this.refuse('is static. Make it an instance method.');
  }

  /** Once the class is complete, `below` also gives the decorators that are written above. */
  get isDeferred(): boolean {
    return this.site.below('@Deferred').length > 0;
  }

  /** The name under which its records are stored. */
  nameFor(instance: object): string {
    if (this.options.name !== undefined) return this.options.name;
    const owner = ownerOf(instance);
    this.site.requireLastingName(owner);
    return this.site.nameIn(owner);
  }

  refuse(problem: string): never {
    throw new RetryConfigError(`${this.site.nameIn()} has @Idempotent, but ${problem}`);
  }
}
