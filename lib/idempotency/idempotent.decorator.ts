import { Inject, Optional, UseInterceptors, type Type } from '@nestjs/common';
import { isObservable } from 'rxjs';
import { Site } from '../nest/decorated-method.js';
import type { Duration, Switch } from '../settings/readers.js';
import { noteHandlerBegan, tieAttemptsToClaim } from './record-scope.js';
import { IdempotencyInterceptor } from './http/idempotency.interceptor.js';
import { requireRoute } from './http/route-metadata.js';
import type { Identifier } from './idempotency.options.js';
import { IDEMPOTENT, IdempotentMethod } from './idempotent-method.js';
import { callWithKey, NOT_A_PROMISE, type Kept } from './keyed-call.js';
import { RECORD_KEEPER } from './record-keeper.js';

// oxlint-disable-next-line typescript/no-explicit-any -- options are typed before the method is known
type OfArguments<T> = (...args: any[]) => T | Promise<T>;

interface RecordOptions {
  /** How long a result is replayed. Milliseconds or a string. Default: the module's `ttl`. */
  ttl?: Duration;
  /** The name in a record's identity, which then survives a rename. Default: `Class.method`. */
  name?: string;
  /**
   * Classes whose instances may be in a stored result or error. As `{ Receipt }`, they are stored
   * under their keys, which a minifier keeps. Default: none.
   */
  classes?: Type[] | Record<string, Type>;
  /**
   * A second run after a write is harmless, as with a unique column, so a passing failure frees the
   * key whatever was written. Default: `false`.
   */
  safeToRepeat?: Switch;
  /**
   * One commit is the method's last effect, and the record is a part of it, so that no crash can commit
   * it twice. Needs `PostgresIdempotencyStore`, and a joined transaction. Default: `false`.
   */
  transactional?: Switch;
}

export interface IdempotentRouteOptions extends RecordOptions {
  /** Whether a request with no `Idempotency-Key` gets a 400, rather than just running. Default: `true`. */
  required?: Switch;
}

export interface IdempotentMethodOptions extends RecordOptions {
  /** Names the work, and its owner too: the module's `scope` does not apply. */
  key: OfArguments<Identifier>;
  /** What must be equal in a duplicate. Default: all arguments. */
  fingerprint?: OfArguments<unknown>;
}

export type IdempotentMethodDecorator = <M extends (...args: never[]) => PromiseLike<unknown>>(
  target: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<M>,
) => void;

/** Runs an async method once for each `key`, and gives duplicates the first result. */
export function Idempotent(options: IdempotentMethodOptions): IdempotentMethodDecorator;
/** Runs a route once for each `Idempotency-Key`, and gives duplicates the first response. */
export function Idempotent(options?: IdempotentRouteOptions): MethodDecorator;
export function Idempotent(options: object = {}): MethodDecorator {
  return (target, key, descriptor) => {
    const site = new Site('@Idempotent', target, key, descriptor);
    const method = new IdempotentMethod(site, options);
    site.declare(IDEMPOTENT, method);
    reachBeneathRetryable(method);
    if (method.options.key) return protectMethod(method);
    protectRoute(method);
    Reflect.defineMetadata(IDEMPOTENT, method, descriptor.value as object);
    UseInterceptors(IdempotencyInterceptor)(target, key, descriptor);
  };
}

/** A `@Retryable` that is written below has already wrapped the method's body. */
function reachBeneathRetryable(method: IdempotentMethod): void {
  for (const site of method.site.below('@Retryable')) {
    Object.assign(site, { method: tieAttemptsToClaim(method, site.method) });
  }
}

function protectMethod(method: IdempotentMethod): void {
  const { site } = method;
  const returnType = Reflect.getOwnMetadata('design:returntype', site.target, site.key) as
    Type | undefined;
  if (isObservable(returnType?.prototype)) method.refuse(NOT_A_PROMISE);
  site.refuseGenerator();
  Inject(RECORD_KEEPER)(site.target, RECORD_KEEPER);
  Optional()(site.target, RECORD_KEEPER);
  site.replaceWith(function (this: unknown, ...args) {
    return callWithKey(method, this as Kept | undefined, args);
  });
}

function protectRoute(method: IdempotentMethod): void {
  // A route's key is claimed outside even a `@Retryable` that is written above.
  const body = tieAttemptsToClaim(method, method.site.method);
  let checked = false;
  method.site.replaceWith(function (this: unknown, ...args) {
    if (!checked) requireRoute(method);
    checked = true;
    noteHandlerBegan();
    return body.apply(this, args);
  });
}
