import { types } from 'node:util';
import { field, isObject, numberField, textField } from './field.js';
import { headerValues } from './headers.js';
import { anyOf, words } from './row.js';
import type { Kind } from './classification.js';

// prettier-ignore
const GRPC_STATUSES = [
  undefined, 'CANCELLED', 'UNKNOWN', 'INVALID_ARGUMENT', 'DEADLINE_EXCEEDED', 'NOT_FOUND',
  'ALREADY_EXISTS', 'PERMISSION_DENIED', 'RESOURCE_EXHAUSTED', 'FAILED_PRECONDITION', 'ABORTED',
  'OUT_OF_RANGE', 'UNIMPLEMENTED', 'INTERNAL', 'UNAVAILABLE', 'DATA_LOSS', 'UNAUTHENTICATED',
];

const TRANSIENT = new Set(
  words('CANCELLED DEADLINE_EXCEEDED RESOURCE_EXHAUSTED ABORTED INTERNAL UNAVAILABLE'),
);
/** What a proxy's error page turns a 5xx into. Any other status means that it refused the call. */
const GATEWAY_FAULTS = new Set(words('UNAVAILABLE INTERNAL UNKNOWN CANCELLED'));

// grpc-js tells its own failures from the server's only in `details`.
const CANCELLED_HERE = /^Cancelled (?:on client|by parent)/;
const HOPELESS = anyOf(
  CANCELLED_HERE,
  /message (?:larger|with a size larger|that decompresses to a size larger) than/,
  /^(?:Request message serialization failure|Response message parsing error)/,
  /^No connection established.*certificate/,
);
const UNSENT = anyOf(
  /^(?:No connection established|Name resolution failed|Channel closed before call started)/,
  /^(?:Request message serialization failure|Stream refused by server)/,
  /^Deadline exceeded after (?!.*previous attempts).*[Ww]aiting for (?:LB pick|name resolution)/,
);
const CUT_OFF = anyOf(
  /^(?:Call cancelled|Cancelled |Connection dropped|No status information|Bandwidth exhausted)/,
  /^(?:Received RST_STREAM|Received HTTP status code|Write error|Write failed)/,
  /^(?:read|write) E[A-Z]+$/,
);
// Envoy answers in the place of a server that it has lost. Its other reasons mean that it never got there.
const LOST_BY_PROXY = anyOf(
  /^upstream connect error .*reset reason: (?:connection termination|(?:local|remote) reset|protocol error)/,
  /^upstream request timeout/,
);

/** The name of the status of a gRPC error, or of the `{ code, message }` of an RpcException. */
export function grpcStatusOf(error: unknown): string | undefined {
  const code = numberField(error, 'code');
  if (code === undefined) return undefined;
  // DOMException, MongoDB and child processes use small numbers too.
  const isGrpc = typeof field(error, 'details') === 'string' || field(error, 'name') === undefined;
  return isGrpc ? GRPC_STATUSES[code] : undefined;
}

export function grpcKind(error: unknown, status: string): Kind {
  if (HOPELESS.test(textField(error, 'details'))) return 'permanent';
  if (status === 'UNKNOWN') return 'unknown';
  return TRANSIENT.has(status) ? 'transient' : 'permanent';
}

/** A server that passes on the error of a call that it cancelled itself has only failed. */
export function isCancelledGrpcCall(error: unknown): boolean {
  const fromServer = isFromServer(field(error, 'metadata'));
  return !fromServer && CANCELLED_HERE.test(textField(error, 'details'));
}

/** How far a gRPC call got. A server that passes on its own client's error has still answered. */
export function grpcProgress(error: unknown, status: string): 'unsent' | 'unanswered' | 'answered' {
  const metadata = field(error, 'metadata');
  if (!isObject(metadata)) return 'answered';
  const fromServer = isFromServer(metadata);
  const details = textField(error, 'details');
  if (!fromServer && UNSENT.test(details)) return 'unsent';
  // Whichever end noticed the deadline first, the handler's outcome is not known.
  if (status === 'DEADLINE_EXCEEDED' || LOST_BY_PROXY.test(details)) return 'unanswered';
  if (fromServer) return 'answered';
  const lost = CUT_OFF.test(details) || (GATEWAY_FAULTS.has(status) && isErrorPage(metadata));
  return lost ? 'unanswered' : 'answered';
}

function isFromServer(metadata: unknown): boolean {
  return headerValues(metadata, 'content-type').some((type) => type.startsWith('application/grpc'));
}

/**
 * nginx answers for a server that it has lost with a page that has a status, but no gRPC content
 * type. The trailers of a handler that had sent its headers have none either, but nor have they these.
 */
function isErrorPage(metadata: unknown): boolean {
  return ['server', 'date'].some((name) => headerValues(metadata, name).length > 0);
}

/** What ClientProxy gives to the calls that were in flight when its connection ended. */
export function isDroppedMessage(error: unknown): boolean {
  return field(error, 'message') === 'Connection closed' && types.isNativeError(error);
}
