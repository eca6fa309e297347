type Method = (...args: never[]) => unknown;

/** Runs in place of a method, and calls `original` when it sees fit. */
export type Around<M extends Method> = (
  original: M,
  self: ThisParameterType<M>,
  args: Parameters<M>,
) => ReturnType<M>;

export type AnyMethod<Self = unknown, R = unknown> = (this: Self, ...args: unknown[]) => R;

type Patch = { holder: object; key: PropertyKey; replacement: unknown; undo(): void };

/** What one instrument has changed, in objects that tracers and mocks may change too. */
export class Patches {
  private readonly patches: Patch[] = [];
  /** What else `undo` must do, such as to unsubscribe. */
  readonly onUndo = new Set<() => void>();

  /** `fail` marks the instrument as failed, and logs that once. */
  constructor(readonly fail: (error: unknown) => void) {}

  get isEmpty(): boolean {
    return this.patches.length === 0;
  }

  /** Runs a step that relies on a shape which shows only in use. If it throws, the instrument fails. */
  tryStep<T>(step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      this.fail(error);
      return undefined;
    }
  }

  /** Wraps a method, once however often it is asked. Throws if there is no such method. */
  wrap<M extends Method>(holder: object, name: string, around: Around<M>): void {
    if (this.find(holder, name)) return;
    const original = methodOf(holder, name) as Method as M;
    this.replace(holder, name, (_, isActive) => {
      return function (this: ThisParameterType<M>, ...args: Parameters<M>): unknown {
        return isActive() ? around(original, this, args) : original.apply(this, args);
      };
    });
  }

  /**
   * Replaces a value, and does so again if someone has replaced ours. They may go on calling the old
   * replacement, which must pass everything on once `isActive` is false.
   */
  replace<T>(holder: object, key: PropertyKey, make: (old: T, isActive: () => boolean) => T): void {
    const earlier = this.find(holder, key);
    const original = Reflect.get(holder, key) as T;
    if (earlier && earlier.replacement === original) return;
    earlier?.undo();
    const inherited = !Object.hasOwn(holder, key);
    const flags = inherited ? { writable: true, configurable: true } : { writable: true };
    // Not an assignment, since a mock can leave the property read-only.
    const put = (value: T): boolean => Reflect.defineProperty(holder, key, { value, ...flags });
    let active = true;
    const replacement = make(original, () => active);
    if (!put(replacement)) throw new Error(`${String(key)} cannot be replaced`);
    const undo = (): void => {
      active = false;
      if (Reflect.get(holder, key) !== replacement) return;
      if (inherited) Reflect.deleteProperty(holder, key);
      else put(original);
    };
    if (earlier) Object.assign(earlier, { replacement, undo });
    else this.patches.push({ holder, key, replacement, undo });
  }

  undo(): void {
    for (const patch of this.patches) patch.undo();
    for (const step of this.onUndo) step();
  }

  private find(holder: object, key: PropertyKey): Patch | undefined {
    return this.patches.find((each) => each.holder === holder && each.key === key);
  }
}

/** Wraps a method of one request or one server, for as long as that lives. Throws if there is none. */
export function wrapOwn(holder: object, name: string, around: Around<AnyMethod>): void {
  const original = methodOf(holder, name);
  (holder as Record<string, AnyMethod>)[name] = (...args) => around(original, holder, args);
}

/** Throws if there is none. */
export function methodOf(holder: object, name: string): AnyMethod {
  const method: unknown = Reflect.get(holder, name);
  if (typeof method !== 'function') throw new Error(`the method ${name} is missing`);
  return method as AnyMethod;
}

/** Not a listener, which would keep Node from throwing an 'error' that nobody listens for. */
export function spyOnEvents(emitter: object, spy: (event: unknown, value: unknown) => void): void {
  wrapOwn(emitter, 'emit', (emit, _, args) => {
    ignoreErrors(() => spy(args[0], args[1]));
    return emit.apply(emitter, args);
  });
}

/** `target` with other `methods`. The rest keep the real `this`, which private fields need. */
export function viewOf<T extends object>(target: T, methods: Partial<T>): T {
  return new Proxy(target, {
    get(_, key): unknown {
      if (Object.hasOwn(methods, key)) return methods[key as keyof T];
      const member: unknown = Reflect.get(target, key);
      return typeof member === 'function' && key !== 'constructor' ? member.bind(target) : member;
    },
  });
}

/** Runs a step of ours within a user's request, which a fault of ours must not fail. */
export function ignoreErrors<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch {
    return undefined;
  }
}
