import { databaseKind } from './databases.js';
import { responseOf, statusKind, statusOf } from './exchange.js';
import { field, numberField, textField } from './field.js';
import { networkKind } from './network.js';
import { readResponseSignals, type ResponseSignals } from './response-signals.js';
import { grpcKind, grpcProgress, grpcStatusOf, isDroppedMessage } from './rpc.js';
import { kindTable, type Kind } from './verdict.js';

/** What one error says by itself, leaving its causes aside. */
export interface Finding {
  kind: Kind;
  status?: number;
  /** What the other side sent with its answer. */
  response?: ResponseSignals;
  /** Holds only if neither a cause nor the last response says more. */
  tentative?: boolean;
  /** Throttled or refused before any work began. */
  declined?: boolean;
  grpcStatus?: string;
  unansweredRpc?: boolean;
}

const REFUSALS = new Set(['CircuitOpenError', 'RateLimitedError', 'BulkheadFullError']);
const TIMEOUTS = new Set(['TimeoutError', 'AttemptTimeoutError', 'DeadlineExceededError']);
const OWN_ERRORS = kindTable({
  transient: 'AttemptTimeoutError DeadlineExceededError',
  permanent: 'CallCancelledError RetryConfigError',
});

/** AWS sends most of these with status 400. */
const THROTTLES = new Set(
  `Throttling ThrottlingException ThrottledException RequestThrottled RequestThrottledException
  TooManyRequestsException ProvisionedThroughputExceededException RequestLimitExceeded SlowDown
  BandwidthLimitExceeded LimitExceededException EC2ThrottledException PriorRequestNotComplete`.split(
    /\s+/,
  ),
);
const AWS_TRANSIENT =
  /^(?:RequestTimeout(?:Exception)?|Transaction(?:InProgress|Conflict)Exception)$/;

const NAMES = kindTable({
  transient: `
    TimeoutError MaxRetriesPerRequestError KnexTimeoutError SequelizeConnectionAcquireTimeoutError
    MongoNetworkError MongoNetworkTimeoutError MongoServerSelectionError MongooseServerSelectionError
    MongoPoolClearedError MongoWaitQueueTimeoutError MongoOperationTimeoutError`,
  permanent: `
    TypeError ReferenceError SyntaxError RangeError URIError
    PrismaClientValidationError EntityNotFoundError MongoParseError MongoInvalidArgumentError`,
});

/** Errors that have neither a code nor a name: ioredis, Redis replies, pg, mysql2, axios, Nest. */
const TRANSIENT_MESSAGE =
  /^(?:Connection is closed\.$|Command timed out$|Stream isn't writeable and|(?:LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY) |Connection terminated|Client has encountered a connection error|timeout exceeded when trying to connect|Query read timeout$|Can't add new command when connection is in closed state|stream has been aborted$)/;
const PERMANENT_MESSAGE =
  /^(?:There is no matching message handler|(?:WRONGTYPE|WRONGPASS|NOAUTH|NOPERM) |bad port$|unknown scheme$|redirect count exceeded$|unexpected redirect$|Unsupported protocol |maxContentLength size of|Request body larger than maxBodyLength)/;

export function recognize(error: unknown): Finding | undefined {
  if (typeof error === 'string') return byMessage(error);
  const name = textField(error, 'name');
  const code = textField(error, 'code');
  const message = textField(error, 'message');
  return (
    ownError(error, name) ??
    abort(error, name, code) ??
    rpc(error, message) ??
    // A fault in the transfer comes before the status of a response that it cut short.
    of(code === '' ? undefined : networkKind(code, message)) ??
    http(error, name, code) ??
    of(databaseKind(error, name, code)) ??
    disguised(error, name, code, message) ??
    of(NAMES.get(name)) ??
    byMessage(message)
  );
}

function of(kind: Kind | undefined): Finding | undefined {
  return kind && { kind };
}

/** The `status` of these is meant for our own clients; no dependency sent it. */
function ownError(error: unknown, name: string): Finding | undefined {
  if (!REFUSALS.has(name) || field(error, 'dependency') === undefined)
    return of(OWN_ERRORS.get(name));
  const wait = numberField(error, 'retryAfterMs');
  const retryAfterMs = Number.isFinite(wait) ? wait : undefined;
  const response = { status: undefined, retryAfterMs, flagged: false, vetoed: false };
  return { kind: 'transient', declined: true, response };
}

/** Clients report a signal that timed out as they do a caller's abort. Only its reason differs. */
function abort(error: unknown, name: string, code: string): Finding | undefined {
  if (name !== 'AbortError' && code !== 'ERR_CANCELED') return undefined;
  const signal = field(field(error, 'config') ?? field(error, 'options'), 'signal');
  const reason = field(signal, 'reason') ?? field(error, 'cause');
  return { kind: TIMEOUTS.has(textField(reason, 'name')) ? 'transient' : 'permanent' };
}

function rpc(error: unknown, message: string): Finding | undefined {
  if (isDroppedMessage(error)) return { kind: 'transient', unansweredRpc: true };
  // Nest's answer for a handler that threw anything but an RpcException: its 500.
  if (message === 'Internal server error' && field(error, 'status') === 'error')
    return of('transient');
  const grpcStatus = grpcStatusOf(error);
  if (grpcStatus === undefined) return undefined;
  const kind = grpcKind(error, grpcStatus);
  const response = readResponseSignals(undefined, field(error, 'metadata'));
  const unansweredRpc = grpcProgress(error, grpcStatus) === 'unanswered';
  // Like a 429, or a 503 with Retry-After.
  const busy =
    grpcStatus === 'RESOURCE_EXHAUSTED' ||
    (grpcStatus === 'UNAVAILABLE' && response.retryAfterMs !== undefined);
  const declined = busy && kind === 'transient' && !unansweredRpc;
  return { kind, response, grpcStatus, unansweredRpc, declined };
}

function http(error: unknown, name: string, code: string): Finding | undefined {
  const status = statusOf(error);
  const declined = THROTTLES.has(name) || THROTTLES.has(code);
  if (status === undefined) return declined ? { kind: 'transient', declined } : undefined;
  const response = responseOf(error, status);
  const transient = declined || AWS_TRANSIENT.test(name);
  const kind = transient ? 'transient' : statusKind(status, response?.retryAfterMs);
  return { kind, status, response, declined };
}

/** Faults of the network that are thrown as a TypeError or a SyntaxError, like a bug. */
function disguised(
  error: unknown,
  name: string,
  code: string,
  message: string,
): Finding | undefined {
  if (name === 'TypeError' && (message === 'fetch failed' || message === 'terminated')) {
    return { kind: 'transient', tentative: true };
  }
  // The codes are got's and axios's.
  const fromClient = code === 'ERR_BODY_PARSE_FAILURE' || code === 'ERR_BAD_RESPONSE';
  if ((name !== 'SyntaxError' && name !== 'ParseError') || !message.includes('JSON'))
    return undefined;
  const damaged =
    fromClient ||
    /^Unexpected end of JSON|^Unterminated string in JSON/.test(message) ||
    textField(error, 'stack').includes('parseJSONFromBytes'); // fetch's `response.json()`
  return { kind: damaged ? 'transient' : 'permanent', tentative: true };
}

function byMessage(message: string): Finding | undefined {
  if (TRANSIENT_MESSAGE.test(message)) return { kind: 'transient' };
  return PERMANENT_MESSAGE.test(message) ? { kind: 'permanent' } : undefined;
}
