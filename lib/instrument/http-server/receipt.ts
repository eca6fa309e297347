import type { IncomingMessage } from 'node:http';
import { field } from '../../classify/field.js';
import { wrapOwn } from '../patch.js';

/** Calls `received` when the last byte of the request has arrived, whether or not the app reads it. */
export function whenReceived(request: IncomingMessage, received: () => void): void {
  // The 'end' event would wait for a reader.
  wrapOwn(request, 'push', (push, _, args) => {
    if (args[0] === null) received();
    return push.apply(request, args);
  });
}

export function isStillArriving(request: IncomingMessage): boolean {
  if (request.complete || request.readableEnded) return false;
  const { headers } = request;
  return (
    Number(headers['content-length']) > 0 ||
    headers['transfer-encoding'] !== undefined ||
    (request.httpVersionMajor === 2 && field(field(request, 'stream'), 'endAfterHeaders') === false)
  );
}
