// Interceptors, exception filters and serialisers all shape a response after the method returns.
// So a response is read, and a replay put in its place, only once they are done.
import { ServerResponse, type OutgoingHttpHeader, type OutgoingHttpHeaders } from 'node:http';
import { field } from '../../classify/field.js';

/** Gets the body, or undefined for one that is streamed. The response waits, then has the result. */
type BeforeSend = (body: Buffer | undefined) => Promise<Buffer | undefined>;

/** Has the shape of a client's error, so that it can be classified. */
export interface ResponseHead {
  status: number;
  headers: OutgoingHttpHeaders;
}

const BEFORE_SEND = Symbol.for('nestjs-retryable.before-send');

interface FastifyReply extends Pick<ServerResponse, 'statusCode' | 'getHeaders' | 'removeHeader'> {
  raw: ServerResponse;
  sent: boolean;
  header(name: string, value: unknown): unknown;
  send: () => unknown;
  [BEFORE_SEND]?: BeforeSend;
}

/** Express's response or Fastify's reply, behind one interface. */
export class PlatformResponse {
  private readonly raw: ServerResponse;

  constructor(private readonly target: ServerResponse | FastifyReply) {
    this.raw = 'raw' in target ? target.raw : target;
  }

  /** The response that a handler took with `@Res()`, if it did. */
  static among(args: unknown[]): PlatformResponse | undefined {
    const response = args.find(
      (arg) =>
        typeof field(arg, 'getHeaders') === 'function' &&
        (field(arg, 'raw') ?? arg) instanceof ServerResponse,
    );
    return response ? new PlatformResponse(response as ServerResponse) : undefined;
  }

  get head(): ResponseHead {
    return { status: this.target.statusCode, headers: this.target.getHeaders() };
  }

  hasBegun(): boolean {
    return ('raw' in this.target && this.target.sent) || this.raw.headersSent;
  }

  setHeader(name: string, value: OutgoingHttpHeader): void {
    if ('raw' in this.target) this.target.header(name, value);
    else this.target.setHeader(name, value);
  }

  /** Removes the headers that are not given. */
  setHead(status: number, headers: Record<string, OutgoingHttpHeader | null | undefined>): void {
    const current = this.target.getHeaders();
    this.target.statusCode = status;
    for (const name of Object.keys({ ...current, ...headers })) {
      const value = headers[name];
      if (value === current[name]) continue;
      this.target.removeHeader(name);
      if (value != null) this.setHeader(name, value);
    }
  }

  /** Calls `listener` in the async context of whoever ends the response. */
  onEnd(listener: () => void): void {
    this.raw.once('prefinish', listener);
  }

  /**
   * Runs `hook` once, at the last place where the response can be seen whole, before any compression.
   * With `replacing`, nothing that is written beforehand gets out.
   */
  beforeSend(hook: BeforeSend, replacing: boolean): void {
    // A response that waits looks unsent, so a second one may be begun. It must not show in the first.
    const keepingHead: BeforeSend = async (body) => {
      const pending = hook(body);
      const { status, headers } = this.head;
      const result = await pending;
      if (!this.hasBegun()) this.setHead(status, headers);
      return result;
    };
    if ('raw' in this.target) this.target[BEFORE_SEND] = keepingHead;
    else patchEnd(this.target, keepingHead, replacing);
  }
}

function patchEnd(response: ServerResponse, hook: BeforeSend, replacing: boolean): void {
  // oxlint-disable-next-line typescript/unbound-method -- they are put back on the same object
  const { end, write, writeHead } = response;
  if (replacing) Object.assign(response, { write: () => true, writeHead: () => response });
  response.end = (...args: unknown[]) => {
    response.end = () => response;
    const callback = args.find((arg) => typeof arg === 'function') as (() => void) | undefined;
    const [chunk, encoding] = args.filter((arg) => arg !== callback);
    const last = toBuffer(chunk, encoding as BufferEncoding | undefined);
    hook(response.headersSent ? undefined : last)
      .then((body) => {
        Object.assign(response, replacing ? { end, write, writeHead } : { end });
        response.end(body ?? last, callback);
      })
      .catch((error: Error) => response.destroy(error));
    return response;
  };
}

/** Lets `beforeSend` work on a Fastify app, by the hook that runs after serialisation. */
export function addSendHook(app: { addHook(name: 'onSend', hook: typeof onSend): void }): void {
  app.addHook('onSend', onSend);
}

function onSend(
  _request: unknown,
  reply: FastifyReply,
  payload: unknown,
  done: (error: Error | null, payload?: unknown) => void,
): void {
  const hook = reply[BEFORE_SEND];
  if (!hook) return done(null, payload);
  reply[BEFORE_SEND] = undefined;
  // Before version 12, Nest does not await a redirect, and Fastify would send a second response.
  const { send } = reply;
  reply.send = () => reply;
  // In one step, or that second response could slip in between the two.
  const resume: typeof done = (error, body) => {
    reply.send = send;
    done(error, body);
  };
  hook(toBuffer(payload)).then((body) => resume(null, body ?? payload), resume);
}

function toBuffer(chunk: unknown, encoding?: BufferEncoding): Buffer | undefined {
  if (ArrayBuffer.isView(chunk))
    return Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength);
  return typeof chunk === 'string' || chunk == null
    ? Buffer.from(chunk ?? '', encoding)
    : undefined;
}
