// Interceptors, exception filters and serialisers all shape a response after the method returns.
// So a response is read, and a replay put in its place, only once they are done.
import { ServerResponse, type OutgoingHttpHeader, type OutgoingHttpHeaders } from 'node:http';
import { field } from '../../classify/field.js';

/** Gets the body, or undefined for one that is streamed. The response waits, then has the result. */
type Tap = (body: Buffer | undefined) => Promise<Buffer | undefined>;

interface ResponseHead {
  statusCode: number;
  getHeaders(): OutgoingHttpHeaders;
  removeHeader(name: string): unknown;
}

/** The last place where a response can be seen whole, before any compression. */
export interface Outlet {
  readonly head: ResponseHead;
  readonly raw: ServerResponse;
  hasBegun(): boolean;
  setHeader(name: string, value: string | string[] | number): void;
  /** Applies once. With `replacing`, nothing that is written beforehand gets out. */
  tap(tap: Tap, replacing: boolean): void;
}

const TAP = Symbol.for('nestjs-retryable.idempotency.tap');

interface FastifyReply extends ResponseHead {
  raw: ServerResponse;
  sent: boolean;
  header(name: string, value: unknown): unknown;
  send: () => unknown;
  [TAP]?: Tap;
}

export function outletOf(response: ServerResponse | FastifyReply): Outlet {
  return 'raw' in response ? new FastifyOutlet(response) : new NodeOutlet(response);
}

/** The response that a handler took with `@Res()`, if it did. */
export function outletAmong(args: unknown[]): Outlet | undefined {
  const response = args.find(
    (arg) =>
      typeof field(arg, 'getHeaders') === 'function' &&
      (field(arg, 'raw') ?? arg) instanceof ServerResponse,
  );
  return response ? outletOf(response as ServerResponse) : undefined;
}

export function setHead(
  outlet: Outlet,
  status: number,
  headers: Record<string, OutgoingHttpHeader | null | undefined>,
): void {
  const { head } = outlet;
  const current = head.getHeaders();
  head.statusCode = status;
  for (const name of Object.keys({ ...current, ...headers })) {
    const value = headers[name];
    if (value === current[name]) continue;
    head.removeHeader(name);
    if (value != null) outlet.setHeader(name, value);
  }
}

/** A response that waits looks unsent, so a second one may be begun. It must not show in the first. */
async function runTap(outlet: Outlet, tap: Tap, body: Buffer | undefined): ReturnType<Tap> {
  const tapped = tap(body);
  const { statusCode } = outlet.head;
  const headers = outlet.head.getHeaders();
  const result = await tapped;
  if (!outlet.hasBegun()) setHead(outlet, statusCode, headers);
  return result;
}

class NodeOutlet implements Outlet {
  constructor(readonly head: ServerResponse) {}

  get raw(): ServerResponse {
    return this.head;
  }

  hasBegun(): boolean {
    return this.head.headersSent;
  }

  setHeader(name: string, value: string | string[] | number): void {
    this.head.setHeader(name, value);
  }

  tap(tap: Tap, replacing: boolean): void {
    const response = this.head;
    // oxlint-disable-next-line typescript/unbound-method -- they are put back on the same object
    const { end, write, writeHead } = response;
    if (replacing) Object.assign(response, { write: () => true, writeHead: () => response });
    response.end = (...args: unknown[]) => {
      response.end = () => response;
      const callback = args.find((arg) => typeof arg === 'function') as (() => void) | undefined;
      const [chunk, encoding] = args.filter((arg) => arg !== callback);
      const last = toBuffer(chunk, encoding as BufferEncoding | undefined);
      runTap(this, tap, response.headersSent ? undefined : last)
        .then((body) => {
          Object.assign(response, replacing ? { end, write, writeHead } : { end });
          response.end(body ?? last, callback);
        })
        .catch((error: Error) => response.destroy(error));
      return response;
    };
  }
}

class FastifyOutlet implements Outlet {
  constructor(readonly head: FastifyReply) {}

  get raw(): ServerResponse {
    return this.head.raw;
  }

  hasBegun(): boolean {
    return this.head.sent || this.head.raw.headersSent;
  }

  setHeader(name: string, value: string | string[] | number): void {
    this.head.header(name, value);
  }

  tap(tap: Tap): void {
    this.head[TAP] = (body) => runTap(this, tap, body);
  }
}

/** Fastify's `onSend` hook, which runs after serialisation. */
export function runFastifyTap(
  _request: unknown,
  reply: FastifyReply,
  payload: unknown,
  done: (error: Error | null, payload?: unknown) => void,
): void {
  const tap = reply[TAP];
  if (!tap) return done(null, payload);
  reply[TAP] = undefined;
  // Before version 12, Nest does not await a redirect, and Fastify would send a second response.
  const { send } = reply;
  reply.send = () => reply;
  tap(toBuffer(payload))
    .finally(() => (reply.send = send))
    .then((body) => done(null, body ?? payload), done);
}

function toBuffer(chunk: unknown, encoding?: BufferEncoding): Buffer | undefined {
  if (ArrayBuffer.isView(chunk))
    return Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength);
  return typeof chunk === 'string' || chunk == null
    ? Buffer.from(chunk ?? '', encoding)
    : undefined;
}
