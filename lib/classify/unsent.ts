import { types } from 'node:util';
import { errorsWithin, causeChain, membersOf, MOST_ERRORS } from './causes.js';
import { followsEarlierRequest } from './exchange.js';
import { textField } from './field.js';
import { CERTIFICATE_FAULT, isHandshakeMismatch } from './network.js';
import { grpcProgress, grpcStatusOf } from './rpc.js';

const CODES = new Set([
  'ECONNREFUSED',
  'ENOTFOUND',
  'EAI_AGAIN',
  'UND_ERR_CONNECT_TIMEOUT',
  'ERR_SOCKET_CONNECTION_TIMEOUT',
  'ERR_TLS_HANDSHAKE_TIMEOUT',
  'ERR_INVALID_URL',
  'ERR_INVALID_PROTOCOL',
  'ERR_UNSUPPORTED_PROTOCOL',
]);
const SYSCALLS = /^(?:connect|getaddrinfo|query[A-Z]\w*)$/;
const MESSAGES =
  /^(?:Client network socket disconnected before secure TLS|Timeout awaiting '(?:lookup|connect|secureConnect)'|Stream isn't writeable and enableOfflineQueue|Unsupported protocol |bad port$|unknown scheme$)/;

/**
 * The error proves that the request never left. fetch leaves no trace of a redirect on its errors,
 * so whoever saw the request has to rule that out.
 */
export function neverConnected(error: unknown): boolean {
  const errors = errorsWithin(error);
  if (!errors.some(failedToConnect) || errors.some(followsEarlierRequest)) return false;
  // Of requests made side by side, every one must have failed to connect.
  return errors.every((link) =>
    membersOf(link, MOST_ERRORS).every(
      (member) => errors.includes(member) && causeChain(member).some(failedToConnect),
    ),
  );
}

function failedToConnect(error: unknown): boolean {
  // A plain object is a remote handler's error, sent back as data: that handler ran.
  if (!types.isNativeError(error)) return false;
  const grpcStatus = grpcStatusOf(error);
  if (grpcStatus !== undefined) return grpcProgress(error, grpcStatus) === 'unsent';
  const code = textField(error, 'code');
  const message = textField(error, 'message');
  if (MESSAGES.test(message)) return true;
  return (
    code !== '' &&
    (CODES.has(code) ||
      SYSCALLS.test(textField(error, 'syscall')) ||
      CERTIFICATE_FAULT.test(code) ||
      isHandshakeMismatch(code, message))
  );
}
