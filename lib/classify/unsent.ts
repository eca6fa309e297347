import { types } from 'node:util';
import { chainsOf, type Chain } from './causes.js';
import { followsEarlierRequest } from './exchange.js';
import { textField } from './field.js';
import { isHandshakeFault } from './network.js';
import { grpcProgress, grpcStatusOf } from './rpc.js';
import { anyOf, words } from './tables.js';

const CODES = new Set(
  words(`
    ECONNREFUSED ENOTFOUND EAI_AGAIN
    UND_ERR_CONNECT_TIMEOUT ERR_SOCKET_CONNECTION_TIMEOUT ERR_TLS_HANDSHAKE_TIMEOUT
    ERR_INVALID_URL ERR_INVALID_PROTOCOL ERR_UNSUPPORTED_PROTOCOL`),
);
const SYSCALLS = /^(?:connect|getaddrinfo|query[A-Z]\w*)$/;
const MESSAGES = anyOf(
  /^Client network socket disconnected before secure TLS/,
  /^(?:bad port|unknown scheme)$/, // fetch
  /^Unsupported protocol /, // axios
  /^Timeout awaiting '(?:lookup|connect|secureConnect)'/, // got
  /^Stream isn't writeable and enableOfflineQueue/, // ioredis
);

/**
 * The error proves that the request never left. fetch leaves no trace of a redirect on its errors,
 * so whoever saw the request has to rule that out.
 */
export function neverConnected(error: unknown): boolean {
  return chainsOf(error).every(wasUnsent);
}

export function wasUnsent(chain: Chain): boolean {
  return chain.some(failedToConnect) && !chain.some(followsEarlierRequest);
}

function failedToConnect(error: unknown): boolean {
  // A plain object is a remote handler's error, sent back as data: that handler ran.
  if (!types.isNativeError(error)) return false;
  const grpcStatus = grpcStatusOf(error);
  if (grpcStatus !== undefined) return grpcProgress(error, grpcStatus) === 'unsent';
  const code = textField(error, 'code');
  const message = textField(error, 'message');
  return (
    CODES.has(code) ||
    MESSAGES.test(message) ||
    SYSCALLS.test(textField(error, 'syscall')) ||
    isHandshakeFault(code, message)
  );
}
