import { catchError, throwError, type Observable } from 'rxjs';
import { responseOf, statusOf } from '../../classify/exchange.js';
import type { ResponseSignals } from '../../classify/response-signals.js';
import { NO_REPLY } from '../../context/writes/shown-write.js';
import type { Catch } from '../grpc/grpc-server.js';
import { ownErrorOf, type OwnError } from '../rpc/own-error.js';

// Nest answers "Internal server error" for all but an RpcException. Our own errors go as a failed
// HTTP response would be thrown, which a caller of any release classifies by its status and wait.

export function errorReply({ statusCode, message, reason, retryAfterMs }: OwnError): object {
  const headers = retryAfterMs === undefined ? {} : { 'retry-after-ms': String(retryAfterMs) };
  return { status: 'error', statusCode, message, reason, headers };
}

type Filter = { handleUnknownError?: unknown };

/** Around the `catch` of Nest's own filter, `base`. The user's filters come first. */
export function describingOwnErrors(original: Catch, base: Filter): Catch {
  return function (this: unknown, exception, host) {
    const answer = original.call(this, exception, host) as Observable<never>;
    const own = ownErrorOf(exception);
    // A subclass that has an answer of its own may give the same object for every error.
    if (!own || (this as Filter).handleUnknownError !== base.handleUnknownError) return answer;
    // In Nest's own object, by which `nackOnInternalError` knows that it has to nack.
    const describe = (reply: object): object => Object.assign(reply, errorReply(own));
    return answer.pipe(catchError((reply: object) => throwError(() => describe(reply))));
  };
}

/** The status and the wait of such a reply, which count even if the caller replaces the error. */
export function signalsOf(error: unknown, flagged: boolean): ResponseSignals {
  const status = statusOf(error);
  return { ...((status && responseOf(error, status)) || NO_REPLY), flagged };
}
