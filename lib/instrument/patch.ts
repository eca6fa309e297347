/** Replaces a property that others may replace too, before or after. */
export class Patch<T> {
  /** False once undone. A replacement that others still call must then pass everything on. */
  active = true;
  private readonly original: T;
  private readonly inherited: boolean;
  private readonly replacement: T;

  constructor(
    private readonly holder: object,
    private readonly key: PropertyKey,
    replace: (original: T, patch: Patch<T>) => T,
  ) {
    this.original = Reflect.get(holder, key);
    this.inherited = !Object.hasOwn(holder, key);
    this.replacement = replace(this.original, this);
    this.put(this.replacement);
  }

  get outermost(): boolean {
    return Reflect.get(this.holder, this.key) === this.replacement;
  }

  /** Leaves the property alone if someone else has replaced it since. */
  undo(): void {
    this.active = false;
    if (!this.outermost) return;
    if (this.inherited) Reflect.deleteProperty(this.holder, this.key);
    else this.put(this.original);
  }

  /** Not an assignment, since a mock can leave the property read-only. */
  private put(value: T): void {
    const added = this.inherited && { configurable: true };
    Reflect.defineProperty(this.holder, this.key, { value, writable: true, ...added });
  }
}

/** Runs a step of ours within a user's request, which a fault of ours must not fail. */
export function harmlessly<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch {
    return undefined;
  }
}

/** Not a listener, which would change what Node does with an event that nobody listens for. */
export function overhear(emitter: object, hear: (event: unknown, value: unknown) => void): void {
  const emit = Reflect.get(emitter, 'emit') as (...args: unknown[]) => boolean;
  Reflect.set(emitter, 'emit', (...args: unknown[]): boolean => {
    harmlessly(() => hear(args[0], args[1]));
    return emit.apply(emitter, args);
  });
}
