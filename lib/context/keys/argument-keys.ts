import { valuesAmong } from '../../arguments/streams.js';

// An idempotency key that the caller has passed in is the same on every attempt. But a method can
// also put a fresh key into a field of its argument, each time that it runs. To copy the fields before
// every call would cost all calls dearly, so they are read at the first keyed write, and the retry has
// to bear them out: it may not make that write again under a new key.

interface KeyedWrite {
  readonly key?: string;
  readonly retracted: boolean;
}

const isString = (value: unknown): boolean => typeof value === 'string';

/** The keys that a call's arguments hold. */
export class ArgumentKeys {
  private fields: Set<unknown> | undefined = undefined;
  /** The first write that only the key in a field has made safe to repeat. */
  private reliedOn: { write: KeyedWrite; target: string; attempt: number } | undefined = undefined;

  /** Only the first reading counts. */
  read(args: unknown[]): Set<unknown> {
    return (this.fields ??= new Set(valuesAmong(args, isString)));
  }

  has(args: unknown[], key: string): boolean {
    return key !== '' && (args.includes(key) || this.read(args).has(key));
  }

  /** Notes a keyed write. False if it is an earlier attempt's write again, under a new key. */
  admit(args: unknown[], write: KeyedWrite, target: string, attempt: number): boolean {
    const { key } = write;
    const earlier = this.reliedOn?.write.retracted ? undefined : this.reliedOn;
    if (this.fields?.has(key) && !args.includes(key)) {
      const sameWrite = earlier?.write.key === key;
      if (!earlier || sameWrite)
        this.reliedOn = { write: earlier?.write ?? write, target, attempt };
      return true;
    }
    if (!earlier || earlier.attempt >= attempt) return true;
    return target !== earlier.target && !valuesAmong(args, isString).includes(key);
  }
}
