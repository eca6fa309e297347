import { valuesAmong } from '../../arguments/streams.js';

// An idempotency key that the caller has passed in is the same on every attempt. But a method can
// also put a fresh key into a field of its argument, each time that it runs. To copy the fields before
// every call would cost all calls dearly, so they are read at the first keyed write, and the retry has
// to bear them out: it may send no new key until it has sent that one again.

/** The keys that a call's arguments hold. */
export class ArgumentKeys {
  private fields: Set<unknown> | undefined = undefined;
  private reliedOn: { key: string; attempt: number } | undefined = undefined;

  /** Only the first reading counts. */
  read(args: unknown[]): Set<unknown> {
    return (this.fields ??= new Set(valuesAmong(args, (each) => typeof each === 'string')));
  }

  has(args: unknown[], key: string, attempt: number): boolean {
    if (key === '') return false;
    if (args.includes(key)) return true;
    if (!this.read(args).has(key)) return false;
    if (!this.isAwaitedFrom(attempt) || this.reliedOn!.key === key)
      this.reliedOn = { key, attempt };
    return true;
  }

  /** An earlier attempt was repeated on the strength of a key that this one is yet to send. */
  isAwaitedFrom(attempt: number): boolean {
    return this.reliedOn !== undefined && this.reliedOn.attempt < attempt;
  }
}
