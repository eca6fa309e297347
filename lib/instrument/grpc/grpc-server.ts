import { Readable } from 'node:stream';
import { throwError } from 'rxjs';
import { field, isObject } from '../../classify/field.js';
import { FLAG_HEADER } from '../../classify/headers.js';
import type { Runtime } from '../../context/runtime.js';
import { readCallerLimits } from '../../wire/request-headers.js';
import { limitsOf } from '../../wire/trust.js';
import { wrapOwn, type Around, type Patches } from '../patch.js';
import { MessageScope } from '../rpc/message-scope.js';
import { ownErrorOf } from '../rpc/own-error.js';
import { scopeHandlers } from '../rpc/scope-handlers.js';
import { GrpcCode, PUSHBACK_HEADER, type GrpcMetadata } from './grpc-protocol.js';

interface ServerCall {
  metadata: GrpcMetadata;
  getDeadline(): Date | number;
  getPeer(): string;
}

type Callback = (error: unknown, value?: unknown, trailers?: unknown, flags?: number) => void;

export type Catch = (exception: unknown, host: { getArgs(): unknown[] }) => unknown;

/** By the HTTP status of one of our errors. Any other is UNAVAILABLE. */
const CODES: Partial<Record<number, number>> = {
  400: GrpcCode.INVALID_ARGUMENT,
  409: GrpcCode.ABORTED,
  410: GrpcCode.ALREADY_EXISTS,
  422: GrpcCode.INVALID_ARGUMENT,
  504: GrpcCode.DEADLINE_EXCEEDED,
};

export function watchGrpcServer(server: object, runtime: Runtime, patches: Patches): void {
  const rejected = new WeakMap<object, GrpcScope>();
  scopeHandlers(server, patches, (args) => {
    const scope = new GrpcScope(runtime, callAmong(args)!);
    // A @GrpcStreamCall handler answers by itself, through its callback or else its stream.
    if (typeof args[1] === 'function') args[1] = scope.flagging(args[1] as Callback);
    else if (args.length === 1) scope.flagEmittedErrors();
    scope.onRejection = (error) => isObject(error) && rejected.set(error, scope);
    return scope;
  });

  // Nest's reply when an exception filter has thrown. Older versions give none.
  if (!('toInternalError' in server)) return;
  wrapOwn(server, 'toInternalError', (toInternalError, _, [error]) => {
    const reply = toInternalError.call(server, error);
    return rejected.get(error as object)?.toReply(reply) ?? reply;
  });
}

/** Nest's own filters would hide our errors behind UNKNOWN. The user's filters come first. */
export const answerOwnErrors: Around<Catch> = (original, filter, [exception, host]) => {
  const own = ownErrorOf(exception);
  const call = own && callAmong(host.getArgs());
  if (!call) return original.call(filter, exception, host);
  const code = CODES[own.statusCode] ?? GrpcCode.UNAVAILABLE;
  const metadata = copyOfTrailers(call, undefined);
  pushBack(metadata, own.retryAfterMs);
  return throwError(() => ({ code, message: own.message, metadata }));
};

class GrpcScope extends MessageScope {
  constructor(
    runtime: Runtime,
    private readonly call: ServerCall,
  ) {
    const nativeMs = Math.max(0, Number(call.getDeadline()) - Date.now());
    const stated = readCallerLimits(call.metadata, call instanceof Readable);
    const asked = { ...stated, callerMs: Math.min(stated.callerMs, nativeMs) };
    const limits = limitsOf(runtime, call.metadata, () => addressOf(call.getPeer()), asked);
    super(runtime, limits);
    if (call instanceof Readable) call.once('end', () => this.received());
  }

  flagging(callback: Callback): Callback {
    return (error, value, trailers, flags) => {
      const flagged = error && this.forbidsRetry();
      const sent = flagged ? this.flaggedTrailers(trailers ?? field(error, 'metadata')) : trailers;
      callback(error, value, sent, flags);
    };
  }

  flagEmittedErrors(): void {
    wrapOwn(this.call, 'emit', (emit, call, args) =>
      emit.apply(call, args[0] === 'error' ? ['error', this.toReply(args[1])] : args),
    );
  }

  /** A copy with what grpc-js reads of an error, since the user's own may be frozen or shared. */
  override toReply(error: unknown): unknown {
    if (!this.forbidsRetry()) return error;
    return {
      code: field(error, 'code'),
      details: field(error, 'details'),
      message: isObject(error) ? (field(error, 'message') ?? 'Unknown Error') : String(error),
      metadata: this.flaggedTrailers(field(error, 'metadata')),
    };
  }

  private flaggedTrailers(own: unknown): GrpcMetadata {
    const trailers = copyOfTrailers(this.call, own);
    trailers.set(FLAG_HEADER, 'true');
    pushBack(trailers, this.retryAfterMs);
    return trailers;
  }
}

/** The call is a handler's third argument, or its first if the handler takes the raw stream. */
function callAmong(args: unknown[]): ServerCall | undefined {
  const call = args[2] ?? args[0];
  return typeof field(call, 'getDeadline') === 'function' ? (call as ServerCall) : undefined;
}

function copyOfTrailers(call: ServerCall, own: unknown): GrpcMetadata {
  if (typeof field(own, 'clone') === 'function') return (own as GrpcMetadata).clone();
  return new (call.metadata.constructor as new () => GrpcMetadata)();
}

function pushBack(trailers: GrpcMetadata, waitMs: number | undefined): void {
  if (waitMs !== undefined) trailers.set(PUSHBACK_HEADER, String(Math.ceil(waitMs)));
}

/** grpc-js writes `::1:5000` without brackets, and `unknown` for a Unix socket. */
function addressOf(peer: string): string | undefined {
  return peer === 'unknown' ? undefined : peer.replace(/:\d+$/, '');
}
