import { inspect } from 'node:util';

/** A mistake in the options. The message names the place, the option, the value and the fix. */
export class RetryConfigError extends Error {
  override name = 'RetryConfigError';
}

/** Where a value was written: `owner` is a method or module, `option` a dotted path within it. */
export class Setting {
  constructor(
    readonly owner: string,
    readonly option: string = '',
  ) {}

  child(key: string | number): Setting {
    if (typeof key === 'number') return new Setting(this.owner, `${this.option}[${key}]`);
    return new Setting(this.owner, this.option === '' ? key : `${this.option}.${key}`);
  }

  /** `fix` is a sentence that says what to write instead. */
  reject(value: unknown, fix: string): never {
    const shown = inspect(value, { depth: 1, breakLength: Infinity, maxStringLength: 80 });
    throw new RetryConfigError(`${this.owner}: ${this.option || 'options'} is ${shown}. ${fix}`);
  }
}

/** Checks one value as a person may have typed it, and returns its clean form. */
export type Reader<T> = (value: unknown, setting: Setting) => T;
