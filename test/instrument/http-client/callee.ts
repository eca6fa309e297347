import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import { selfSigned } from '../../classify/loopback.js';
import { closeAfterTest } from '../../support/apps.js';

export interface Received {
  method: string;
  url: string;
  headers: http.IncomingHttpHeaders;
  body: string;
  /** Settles when the request's socket closes. */
  closed: Promise<unknown>;
}

export type Answer = (response: http.ServerResponse, request: Received, count: number) => unknown;

export const status =
  (code: number, headers: http.OutgoingHttpHeaders = {}): Answer =>
  (response) =>
    response.writeHead(code, headers).end('{}');
export const ok = status(200);
export const hang: Answer = () => {};
export const reset: Answer = (response) => response.socket!.resetAndDestroy();
export const redirect = (code: number, location: string) => status(code, { location });

/** Gives each answer in turn, and keeps to the last. */
export const inTurn =
  (...answers: Answer[]): Answer =>
  (response, request, count) =>
    answers[Math.min(count, answers.length) - 1](response, request, count);

/** A server that knows nothing of this library, and records what reaches it. */
export async function callee(answer: Answer = ok, { secure = false } = {}) {
  const received: Received[] = [];
  const closings = new WeakMap<object, Promise<unknown>>();
  const listener: http.RequestListener = (request, response) => {
    const { method, url, headers, socket } = request;
    const closed = closings.get(socket) ?? new Promise((done) => socket.once('close', done));
    closings.set(socket, closed);
    const entry = { method: method!, url: url!, headers, body: '', closed };
    const count = received.push(entry);
    request.on('data', (chunk) => (entry.body += chunk));
    request.on('end', () => answer(response, entry, count));
  };
  const server = secure ? https.createServer(selfSigned(), listener) : http.createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  closeAfterTest({ close: async () => server.close().closeAllConnections() });
  const { port } = server.address() as AddressInfo;
  return {
    server,
    port,
    received,
    url: `http${secure ? 's' : ''}://127.0.0.1:${port}/`,
    flags: () => received.map(({ headers }) => headers['retry-not-allowed']),
    deadlines: () => received.map(({ headers }) => headers['retry-deadline-ms']),
  };
}

/** Resolves every name to loopback, so that a test can use one that looks public. */
export function toLoopback(_name: string, options: { all?: boolean }, done: any) {
  setImmediate(() =>
    options.all ? done(null, [{ address: '127.0.0.1', family: 4 }]) : done(null, '127.0.0.1', 4),
  );
}

export async function until(condition: () => unknown) {
  for (let turn = 0; !condition(); turn++) {
    if (turn === 4000) throw new Error(`Never came true: ${String(condition)}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}
