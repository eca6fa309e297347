import { types } from 'node:util';
import type { Method } from '../engine/call.js';
import { RecordScope } from './record-scope.js';
import type { Runtime } from '../context/runtime.js';
import { storage } from '../context/scope.js';
import type { IdempotentMethod } from './idempotent-method.js';

/** One run under a claim. For a route, it covers the pipes as well as the handler. */
export class ClaimedScope extends RecordScope {
  handlerBegan = false;
  /** The unsettled attempts of a `@Retryable` on the same method. One that timed out runs on. */
  readonly attempts = new Set<Promise<unknown>>();
  /** What such an attempt returned after its time was up. */
  late: { value: unknown } | undefined = undefined;
  /** That `@Retryable` has `idempotent: true`. */
  declaredIdempotent = false;

  constructor(
    runtime: Runtime,
    idempotencyKey: string,
    readonly claimedFor: IdempotentMethod,
  ) {
    super(runtime, idempotencyKey);
  }

  override get idempotent(): boolean {
    return this.declaredIdempotent;
  }
}

export function noteHandlerBegan(): void {
  let scope = storage.getStore();
  while (scope && !('handlerBegan' in scope)) scope = scope.parent;
  if (scope) scope.handlerBegan = true;
}

/** Gives each attempt of `body` the record's key, and has the claim wait for it. */
export function tieAttemptsToClaim(method: IdempotentMethod, body: Method): Method {
  return function (this: unknown, ...args) {
    const attempt = storage.getStore();
    const scope = attempt?.parent as ClaimedScope | undefined;
    if (!attempt || scope?.claimedFor !== method) return body.apply(this, args);
    attempt.operation.idempotencyKey = scope.idempotencyKey;
    scope.declaredIdempotent = attempt.operation.idempotent;
    const result = body.apply(this, args);
    if (types.isPromise(result)) {
      const keepIfLate = (value: unknown): void => {
        if (attempt.aborted) scope.late ??= { value };
      };
      const settled: Promise<unknown> = result
        .then(keepIfLate, () => {})
        .then(() => scope.attempts.delete(settled));
      scope.attempts.add(settled);
    }
    return result;
  };
}
