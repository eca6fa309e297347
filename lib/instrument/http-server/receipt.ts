import type { IncomingMessage } from 'node:http';
import { field } from '../../classify/field.js';

/** Calls `received` when the last byte of the request has arrived, whether or not the app reads it. */
export function whenReceived(request: IncomingMessage, received: () => void): void {
  // The 'end' event would wait for a reader.
  const push = request.push.bind(request);
  request.push = (chunk: unknown, encoding) => {
    if (chunk === null) received();
    return push(chunk, encoding);
  };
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
