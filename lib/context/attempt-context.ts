import { now } from '../time/clock.js';
import { keyOf } from './keys/derived-keys.js';
import type { Scope } from './scope.js';

/** The running attempt or request. Each value is worked out when it is read, so a spread copies none. */
export class AttemptContext {
  readonly #scope: Scope;

  /** @internal */
  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /** Counts from 1, and is 1 in a request outside any call. */
  get attempt(): number {
    return this.#scope.number;
  }

  /** The name of the dependency that this attempt is for. Undefined in a fallback, and outside any call. */
  get dependency(): string | undefined {
    return this.#scope.dependencyName;
  }

  /** Aborts when the attempt runs out of time or is cancelled. */
  get signal(): AbortSignal {
    return this.#scope.signal;
  }

  /** Whole milliseconds until the earliest limit, or undefined if there is none. */
  get remainingMs(): number | undefined {
    const { deadline } = this.#scope;
    return deadline === Infinity ? undefined : Math.max(0, Math.floor(deadline - now()));
  }

  /** False when *retry-not-allowed* has come from above or been raised beneath. */
  get retryAllowed(): boolean {
    return !this.#scope.flagged && !this.#scope.heldFromAbove;
  }

  /**
   * The same on every attempt of a call, and different for each call. Beneath a job or an `@Idempotent`
   * record, it is also the same when that runs again.
   */
  get idempotencyKey(): string {
    return keyOf(this.#scope);
  }

  toJSON(): Pick<AttemptContext, 'attempt' | 'remainingMs' | 'retryAllowed'> {
    const { attempt, remainingMs, retryAllowed } = this;
    return { attempt, remainingMs, retryAllowed };
  }
}
