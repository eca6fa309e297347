import { types } from 'node:util';
import { field, isObject, numberField, textField } from './field.js';
import { headerValues } from './headers.js';
import { anyOf, kindTable } from './tables.js';
import type { Kind } from './verdict.js';

// prettier-ignore
const GRPC_STATUSES = [
  undefined, 'CANCELLED', 'UNKNOWN', 'INVALID_ARGUMENT', 'DEADLINE_EXCEEDED', 'NOT_FOUND',
  'ALREADY_EXISTS', 'PERMISSION_DENIED', 'RESOURCE_EXHAUSTED', 'FAILED_PRECONDITION', 'ABORTED',
  'OUT_OF_RANGE', 'UNIMPLEMENTED', 'INTERNAL', 'UNAVAILABLE', 'DATA_LOSS', 'UNAUTHENTICATED',
];

const GRPC_KINDS = kindTable({
  transient: 'CANCELLED DEADLINE_EXCEEDED RESOURCE_EXHAUSTED ABORTED INTERNAL UNAVAILABLE',
  unknown: 'UNKNOWN',
});

// grpc-js tells its own failures from the server's only in `details`.
const HOPELESS = anyOf(
  /^Cancelled (?:on client|by parent)/,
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
  return GRPC_KINDS.get(status) ?? 'permanent';
}

/** A server that passes on the error of a call that it cancelled itself has only failed. */
export function isCancelledGrpcCall(error: unknown): boolean {
  const fromServer = headerValues(field(error, 'metadata'), 'content-type').length > 0;
  return !fromServer && /^Cancelled (?:on client|by parent)/.test(textField(error, 'details'));
}

/** How far a gRPC call got. A server that passes on its own client's error has still answered. */
export function grpcProgress(error: unknown, status: string): 'unsent' | 'unanswered' | 'answered' {
  const metadata = field(error, 'metadata');
  if (!isObject(metadata)) return 'answered';
  const fromServer = headerValues(metadata, 'content-type').length > 0;
  const details = textField(error, 'details');
  if (!fromServer && UNSENT.test(details)) return 'unsent';
  // Whichever end noticed the deadline first, the handler's outcome is not known.
  if (status === 'DEADLINE_EXCEEDED' || LOST_BY_PROXY.test(details)) return 'unanswered';
  return !fromServer && CUT_OFF.test(details) ? 'unanswered' : 'answered';
}

/** What ClientProxy gives to the calls that were in flight when its connection ended. */
export function isDroppedMessage(error: unknown, message: string): boolean {
  return message === 'Connection closed' && types.isNativeError(error);
}
