import http, { type ClientRequest, type IncomingMessage, type RequestOptions } from 'node:http';
import { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { field, textField } from '../../classify/field.js';
import { neverConnected } from '../../classify/unsent.js';
import type { Scope } from '../../context/scope.js';
import { sendingScope } from '../../wire/sender.js';
import { refusalIn } from '../../context/refusal.js';
import { isWrite } from '../../classify/exchange.js';
import { Exchange } from '../http-client/exchange.js';
import { headerReader, type HeaderReader } from '../http-client/header-reader.js';
import { isProxied, OWN_HEADERS, withOwnHeaders } from '../http-client/own-headers.js';
import { harmlessly, overhear, Patch } from '../patch.js';
import { noteEmptyUpload, noteUpload } from '../http-client/spent-bodies.js';
import { isTelemetry } from '../http-client/telemetry.js';

// The hooks are on prototypes, beneath `http.request`. So they also see a function that was imported
// by name or kept earlier, and never meet the wrappers that tracers and mocks put around it.

type AddRequest = (this: http.Agent, request: ClientRequest, ...rest: unknown[]) => void;
type StoreHeader = (this: ClientRequest, firstLine: string, headers: unknown) => void;

/** Holds null for a request that belongs to no scope, wherever it is finished. */
const EXCHANGE = Symbol.for('nestjs-retryable.exchange');

export function patchNodeHttp(): Patch<unknown>[] {
  // The constructor calls this, so it runs in the context of whoever makes the request.
  const creation = new Patch<AddRequest>(
    http.Agent.prototype,
    'addRequest',
    (addRequest, patch) =>
      function (request, ...rest) {
        if (patch.active) harmlessly(() => exchangeOf(request)?.aim(rest[0] as RequestOptions));
        addRequest.call(this, request, ...rest);
      },
  );
  // Every way of giving headers ends here, where they become text.
  const flush = new Patch<StoreHeader>(
    clientRequestPrototype(),
    '_storeHeader',
    (storeHeader, patch) =>
      function (firstLine, headers) {
        const stamped = patch.active ? harmlessly(() => exchangeOf(this)?.stamp(headers)) : headers;
        storeHeader.call(this, firstLine, stamped ?? headers);
      },
  );
  return [creation, flush] as Patch<unknown>[];
}

/** nock puts a subclass in the place of `http.ClientRequest`. */
function clientRequestPrototype(prototype: object = http.ClientRequest.prototype): object {
  const parent = Reflect.getPrototypeOf(prototype)!;
  return parent instanceof http.OutgoingMessage ? clientRequestPrototype(parent) : prototype;
}

function exchangeOf(
  request: ClientRequest & { [EXCHANGE]?: NodeExchange | null },
): NodeExchange | null {
  const known = request[EXCHANGE];
  if (known !== undefined) return known;
  const scope = sendingScope();
  const tied = scope && !isTelemetry(request.method, request.path, readerOf(request));
  const exchange = tied ? new NodeExchange(scope, request) : null;
  // Not enumerable, since clients put the request on their errors, and errors are logged.
  Reflect.defineProperty(request, EXCHANGE, { value: exchange });
  exchange?.start();
  return exchange;
}

function readerOf(request: ClientRequest): HeaderReader {
  return (name) => request.getHeader(name)?.toString();
}

class NodeExchange extends Exchange {
  protected sent = false;
  /** The socket is a mock's or a tunnel's, and does not show when it connects. */
  private opaque = false;
  private body: IncomingMessage | undefined = undefined;
  private port: RequestOptions['port'] = undefined;

  constructor(
    scope: Scope,
    private readonly request: ClientRequest,
  ) {
    super(scope);
  }

  start(): void {
    const { request } = this;
    const refusal = refusalIn(this.scope, isWrite(request.method));
    if (refusal) return this.abort(refusal);
    this.describe(request.method, readerOf(request));
    this.open();
    if (request.socket) this.follow(request.socket);
    overhear(request, (event, value) => this.hear(event, value));
  }

  aim(options: RequestOptions): void {
    this.port = options.port;
  }

  /** `headers` is the list that the request was made with, or else Node's own table of them. */
  stamp(headers: unknown): unknown {
    const { request } = this;
    if (request.destroyed) return headers;
    const own = this.ownHeaders(() => this.target());
    const listed = headers === null || Array.isArray(headers);
    this.describe(request.method, listed ? headerReader(headers) : readerOf(request));
    const duplicate = this.duplicate(() => this.target() + request.path);
    if (duplicate) this.sever(duplicate);
    this.noteBody();
    if (listed) return withOwnHeaders(headers ?? [], own);
    for (const name of OWN_HEADERS) {
      if (own?.[name]) request.setHeader(name, own[name]);
      else if (request.hasHeader(name)) request.removeHeader(name);
    }
    return headers;
  }

  protected sever(reason: unknown): void {
    // Without a listener, the error of a request that nobody awaits would end the process.
    this.request.on('error', () => {}).destroy(reason as Error);
  }

  private noteBody(): void {
    const { method, path } = this.request;
    if (method === 'GET' || method === 'HEAD') return;
    // Node has set the length by now if `end()` came before any `write()`.
    const isEmpty = field(this.request, '_contentLength') === 0;
    (isEmpty ? noteEmptyUpload : noteUpload)(this.scope, method, path);
  }

  /** Without an error, which a stream that nobody reads has no listener for. */
  release(): void {
    const response = this.body!;
    // got reads it this way, and would raise an error of its own.
    if (response.listenerCount('readable') > 0) return;
    if (response.readableDidRead && !this.response!.failed) return;
    if (response.complete) response.resume();
    else response.destroy();
  }

  private target(): string {
    const { request } = this;
    const { protocol, host, path } = request;
    if (isProxied(path) || request.method === 'CONNECT') return path;
    const port = this.port ?? /:(\d+)$/.exec(String(request.getHeader('host')))?.[1] ?? '';
    return `${protocol}//${host.includes(':') ? `[${host}]` : host}:${port}`;
  }

  private hear(event: unknown, value: unknown): void {
    if (event === 'socket') {
      this.follow(value as Socket);
    } else if (event === 'response') {
      const response = (this.body = value as IncomingMessage);
      this.respond(response.statusCode!, response.rawHeaders, true);
    } else if (event === 'error') {
      // The cause of an abort may be the failure of some other request.
      const aborted = textField(value, 'name') === 'AbortError';
      if (this.opaque && !aborted && neverConnected(value)) this.sent = false;
      this.fail(value);
    } else if (event === 'close' || event === 'upgrade' || event === 'connect') {
      this.close();
    }
  }

  private follow(socket: Socket): void {
    const type: unknown = socket.constructor;
    this.opaque = type !== Socket && type !== TLSSocket;
    if (this.opaque || !socket.connecting) {
      this.sent = true;
    } else if (type === TLSSocket) {
      // Nothing is written before the handshake ends, which destroys the socket if it distrusts the peer.
      socket.once('secure', () => (this.sent = !socket.destroyed));
    } else {
      socket.prependOnceListener('connect', () => (this.sent = true));
    }
  }
}
