import { types } from 'node:util';
import { field, isObject, numberField, textField } from './field.js';
import { headerValues } from './headers.js';
import { kindTable, type Kind } from './verdict.js';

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
const HOPELESS =
  /^Cancelled on client|^Cancelled by parent|message larger than max|^Attempted to send message with a size larger|^Request message serialization failure/;
const UNSENT =
  /^No connection established|^Name resolution failed|^Request message serialization failure|^Deadline exceeded after (?!.*remote_addr).*(?:LB pick|name resolution)/i;
const CUT_OFF =
  /^Call cancelled|^Cancelled |^Connection dropped|^Received RST_STREAM|^Stream refused|^Write error|^Bandwidth exhausted|^Received HTTP status code|ECONNRESET|ETIMEDOUT|EPIPE/;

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

/** How far a gRPC call got. A server that passes on its own client's error has still answered. */
export function grpcProgress(error: unknown, status: string): 'unsent' | 'unanswered' | 'answered' {
  const metadata = field(error, 'metadata');
  if (!isObject(metadata)) return 'answered';
  const fromServer = headerValues(metadata, 'content-type').length > 0;
  const details = textField(error, 'details');
  if (!fromServer && UNSENT.test(details)) return 'unsent';
  // Whichever end noticed the deadline first, the handler's outcome is not known.
  if (status === 'DEADLINE_EXCEEDED') return 'unanswered';
  return !fromServer && CUT_OFF.test(details) ? 'unanswered' : 'answered';
}

/** What ClientProxy gives to the calls that were in flight when its connection ended. */
export function isDroppedMessage(error: unknown): boolean {
  return field(error, 'message') === 'Connection closed' && types.isNativeError(error);
}
