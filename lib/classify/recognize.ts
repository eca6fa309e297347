import { abortedBy } from './aborts.js';
import { databaseKind } from './databases.js';
import { responseOf, statusKind, statusOf } from './exchange.js';
import { field, isObject, numberField, textField } from './field.js';
import { networkKind } from './network.js';
import { readResponseSignals, wasTurnedAway, type ResponseSignals } from './response-signals.js';
import {
  grpcKind,
  grpcProgress,
  grpcStatusOf,
  isCancelledGrpcCall,
  isDroppedMessage,
} from './rpc.js';
import { anyOf, kindTable, words } from './tables.js';
import type { Kind } from './verdict.js';

/** What one error says by itself, leaving its causes aside. */
export interface Finding {
  kind: Kind;
  status?: number;
  grpcStatus?: string;
  /** What the other side sent with its answer. */
  response?: ResponseSignals;
  /** Throttled or refused before any work began. */
  declined?: boolean;
  unansweredRpc?: boolean;
  /** False for an abort that a timeout caused. */
  cancelled?: boolean;
  /** The error is only a symptom, and this has the better word if it has any. */
  yieldsTo?: 'cause' | 'lastResponse';
}

const REFUSALS = new Set(words('CircuitOpenError RateLimitedError BulkheadFullError'));
const OWN_ERRORS = kindTable({
  transient: 'AttemptTimeoutError DeadlineExceededError',
  permanent: 'RetryConfigError',
});

/** AWS sends most of these with status 400. */
const THROTTLES = new Set(
  words(`
    Throttling ThrottlingException ThrottledException RequestThrottled RequestThrottledException
    TooManyRequestsException ProvisionedThroughputExceededException RequestLimitExceeded SlowDown
    BandwidthLimitExceeded LimitExceededException EC2ThrottledException PriorRequestNotComplete`),
);
const AWS_TRANSIENT = new Set(
  words(`
    RequestTimeout RequestTimeoutException TransactionInProgressException
    TransactionConflictException`),
);

const NAMES = kindTable({
  transient: `
    TimeoutError MaxRetriesPerRequestError KnexTimeoutError SequelizeConnectionAcquireTimeoutError
    MongoNetworkError MongoNetworkTimeoutError MongoServerSelectionError MongooseServerSelectionError
    MongoPoolClearedError PoolClearedOnNetworkError MongoWaitQueueTimeoutError
    MongoOperationTimeoutError`,
  permanent: `
    TypeError ReferenceError SyntaxError RangeError URIError
    PrismaClientValidationError EntityNotFoundError MongoParseError MongoInvalidArgumentError`,
});

// For errors that have neither a telling code nor a telling name.
const TRANSIENT_MESSAGE = anyOf(
  /^stream has been aborted$/, // axios
  /^(?:Connection is closed\.$|Command timed out$|Stream isn't writeable and)/, // ioredis
  /^(?:LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY) /, // Redis
  /^(?:Connection terminated|Client has encountered a connection error)/, // pg
  /^(?:timeout exceeded when trying to connect|Query read timeout)$/, // pg
  /^Can't add new command when connection is in closed state/, // mysql2
);
const PERMANENT_MESSAGE = anyOf(
  /^(?:bad port|unknown scheme|redirect count exceeded|unexpected redirect)$/, // fetch
  /^(?:Unsupported protocol |maxContentLength size of|Request body larger than maxBody)/, // axios
  /^(?:WRONGTYPE|WRONGPASS|NOAUTH|NOPERM) /, // Redis
  /^There is no matching message handler/, // Nest microservices
);

export function recognize(error: unknown): Finding | undefined {
  if (!isObject(error)) return typeof error === 'string' ? byMessage(error) : undefined;
  const name = textField(error, 'name');
  const code = textField(error, 'code');
  const message = textField(error, 'message');
  const status = statusOf(error);
  return (
    ownError(error, name) ??
    abort(error, name, code, message) ??
    rpc(error, message) ??
    failedResponse(error, status, name, code) ??
    of(networkKind(code, message)) ??
    of(databaseKind(error, name, code)) ??
    disguised(error, name, code, message) ??
    of(NAMES.get(name)) ??
    byMessage(message) ??
    // Last, since an error may carry a good response that something else then cut short.
    (status === undefined ? undefined : { kind: 'permanent', status })
  );
}

/** A failed response, as the finding of an error that says nothing itself. */
export function responseFinding(response: ResponseSignals): Finding {
  const { status, retryAfterMs } = response;
  const kind = status === undefined ? 'unknown' : statusKind(status, retryAfterMs);
  return { kind, status, response, declined: wasTurnedAway(response) };
}

function of(kind: Kind | undefined): Finding | undefined {
  return kind && { kind };
}

/** The `status` of these is meant for our own clients; no dependency sent it. */
function ownError(error: object, name: string): Finding | undefined {
  // Other libraries have errors of the same names.
  if (!REFUSALS.has(name) || field(error, 'dependency') === undefined) {
    return of(OWN_ERRORS.get(name));
  }
  const wait = numberField(error, 'retryAfterMs');
  const retryAfterMs = Number.isFinite(wait) ? wait : undefined;
  const response = { status: undefined, retryAfterMs, flagged: false, vetoed: false };
  return { kind: 'transient', declined: true, response };
}

function abort(error: object, name: string, code: string, message: string): Finding | undefined {
  const by = abortedBy(error, name, code, message);
  if (by === 'caller') return { kind: 'permanent', cancelled: true };
  return by && { kind: 'transient', cancelled: false };
}

function rpc(error: object, message: string): Finding | undefined {
  if (isDroppedMessage(error, message)) return { kind: 'transient', unansweredRpc: true };
  const grpcStatus = grpcStatusOf(error);
  if (grpcStatus === undefined) return undefined;
  const kind = grpcKind(error, grpcStatus);
  const response = readResponseSignals(undefined, field(error, 'metadata'));
  const unansweredRpc = grpcProgress(error, grpcStatus) === 'unanswered';
  // Like a 429, or a 503 with Retry-After.
  const busy =
    grpcStatus === 'RESOURCE_EXHAUSTED' ||
    (grpcStatus === 'UNAVAILABLE' && response.retryAfterMs !== undefined);
  const declined = busy && kind === 'transient' && !unansweredRpc && !response.flagged;
  const cancelled = isCancelledGrpcCall(error) || undefined;
  return { kind, response, grpcStatus, unansweredRpc, declined, cancelled };
}

function failedResponse(
  error: object,
  status: number | undefined,
  name: string,
  code: string,
): Finding | undefined {
  const throttled = THROTTLES.has(name) || THROTTLES.has(code);
  if (status === undefined || status < 400) {
    return throttled ? { kind: 'transient', declined: true } : undefined;
  }
  const response = responseOf(error, status);
  const passes = throttled || AWS_TRANSIENT.has(name);
  const kind = passes ? 'transient' : statusKind(status, response?.retryAfterMs);
  // Nest's HttpException is thrown by a handler that is already running.
  const answered = typeof field(error, 'getStatus') !== 'function';
  const signals = response ?? readResponseSignals(status, undefined);
  const declined = answered && (wasTurnedAway(signals) || (throttled && !signals.flagged));
  return { kind, status, response, declined };
}

/** Faults of the network that are thrown as a TypeError or a SyntaxError, like a bug. */
function disguised(
  error: object,
  name: string,
  code: string,
  message: string,
): Finding | undefined {
  if (name === 'TypeError' && (message === 'fetch failed' || message === 'terminated')) {
    return { kind: 'transient', yieldsTo: 'cause' };
  }
  if ((name !== 'SyntaxError' && name !== 'ParseError') || !message.includes('JSON'))
    return undefined;
  const damagedBody =
    code === 'ERR_BODY_PARSE_FAILURE' || // got
    code === 'ERR_BAD_RESPONSE' || // axios
    field(error, '$metadata') !== undefined || // AWS
    /^Unexpected end of JSON|^Unterminated string in JSON/.test(message) ||
    /parseJSONFromBytes|[\\/]Ky\.[jt]s/.test(textField(error, 'stack')); // `json()` of fetch and ky
  return { kind: damagedBody ? 'transient' : 'permanent', yieldsTo: 'lastResponse' };
}

function byMessage(message: string): Finding | undefined {
  if (TRANSIENT_MESSAGE.test(message)) return { kind: 'transient' };
  return PERMANENT_MESSAGE.test(message) ? { kind: 'permanent' } : undefined;
}
