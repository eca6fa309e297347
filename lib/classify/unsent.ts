import { types } from 'node:util';
import { chainsOf, type Chain } from './causes.js';
import { followsEarlierRequest } from './exchange.js';
import { textField } from './field.js';
import type { Row } from './row.js';
import { grpcProgress, grpcStatusOf } from './rpc.js';
import { rowOf } from './table.js';

const SYSCALLS = /^(?:connect|getaddrinfo|query[A-Z]\w*)$/;

/**
 * The error proves that the request never left. fetch leaves no trace of a redirect on its errors,
 * so whoever saw the request has to rule that out.
 */
export function neverConnected(error: unknown): boolean {
  return chainsOf(error).every((chain) => wasUnsent(chain, chain.map(rowOf)));
}

/** `rows` has the row of each error in the chain. */
export function wasUnsent(chain: Chain, rows: (Row | undefined)[]): boolean {
  const failed = chain.some((error, at) => failedToConnect(error, rows[at]));
  return failed && !chain.some(followsEarlierRequest);
}

function failedToConnect(error: unknown, row: Row | undefined): boolean {
  // A plain object is a remote handler's error, sent back as data: that handler ran.
  if (!types.isNativeError(error)) return false;
  const grpcStatus = grpcStatusOf(error);
  if (grpcStatus !== undefined) return grpcProgress(error, grpcStatus) === 'unsent';
  return row?.unsent ?? SYSCALLS.test(textField(error, 'syscall'));
}
