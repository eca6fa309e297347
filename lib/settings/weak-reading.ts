import { Snapshot } from './snapshot.js';

type Chain = WeakMap<object, unknown>;

/**
 * What a reader has made of a value with functions in it, such as `[TimeoutError, 503]`. It is gone as
 * soon as the user's code has let go of one of them.
 */
export class WeakReading {
  private readonly outline: Snapshot;
  /** A WeakMap for each function, one inside the other, with the result in the last. */
  private readonly chain: unknown;

  constructor(value: unknown, result: unknown) {
    const functions: object[] = [];
    this.outline = new Snapshot(value, functions);
    this.chain = functions.reduceRight((inner, key) => new WeakMap([[key, inner]]), result);
  }

  /** Undefined unless `value` says the same, with the very same functions. */
  resultFor(value: unknown): unknown {
    const functions: object[] = [];
    if (!this.outline.matches(value, functions)) return undefined;
    let found = this.chain;
    for (const key of functions) found = (found as Chain | undefined)?.get(key);
    return found;
  }
}
