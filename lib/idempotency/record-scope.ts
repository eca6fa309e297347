import { field } from '../classify/field.js';
import type { Bounds } from '../context/bounds.js';
import type { Runtime } from '../context/runtime.js';
import { storage } from '../context/scope.js';
import { WorkScope } from '../context/work-scope.js';
import type { Method } from '../engine/call.js';
import { now } from '../time/clock.js';
import type { Claim } from './claims/claim.js';
import type { IdempotentMethod } from './idempotent-method.js';

/**
 * One run under a claim, which for a route covers the pipes too. It must finish once begun, so it
 * inherits flags, but no deadline or disconnect.
 */
export class RecordScope extends WorkScope {
  readonly keyKeptBy = 'all';
  /** Any later request can run it again, whatever flag the first one was given. */
  readonly ignoresFlags = true;
  readonly lastCommit: Claim['lastCommit'];
  readonly keyless: boolean;
  readonly startedAt = now();
  handlerBegan = false;
  /** The unsettled attempts of a `@Retryable` on the same method. One that timed out runs on. */
  readonly unsettled = new Set<Promise<unknown>>();
  /** What such an attempt returned after its time was up. */
  late: { value: unknown } | undefined = undefined;

  constructor(
    runtime: Runtime,
    { id, lastCommit }: Claim,
    readonly claimedFor: IdempotentMethod,
  ) {
    super(runtime, storage.getStore(), true);
    this.idempotencyKey = id;
    this.lastCommit = lastCommit;
    this.keyless = this.idempotent = claimedFor.options.safeToRepeat === true;
  }

  /** Settles as `work` does, but not before the record has been asked about a `COMMIT` with no answer. */
  withCommitKnown<T>(work: Promise<T>): Promise<T> {
    const { lastCommit } = this;
    return lastCommit ? work.finally(() => lastCommit.resolveDoubt(this)) : work;
  }

  protected narrow({ heldBy, flaggedBy, delivery, supervisor }: Bounds): Bounds {
    return { heldBy, flaggedBy, delivery, supervisor };
  }

  override end(): void {
    this.passUp();
    super.end();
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
    const scope = attempt?.parent as RecordScope | undefined;
    if (!attempt || scope?.claimedFor !== method) return body.apply(this, args);
    attempt.operation.idempotencyKey = scope.idempotencyKey;
    scope.idempotent ||= attempt.operation.idempotent;
    const result = body.apply(this, args);
    if (typeof field(result, 'then') !== 'function') return result;
    // A query builder would run again for each `then`.
    const promise = scope.withCommitKnown(Promise.resolve(result));
    const keepIfLate = (value: unknown): void => {
      if (attempt.aborted) scope.late ??= { value };
    };
    const settled: Promise<unknown> = promise
      .then(keepIfLate, () => {})
      .then(() => scope.unsettled.delete(settled));
    scope.unsettled.add(settled);
    return promise;
  };
}
