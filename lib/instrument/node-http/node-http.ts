import http, { type ClientRequest, type IncomingMessage, type RequestOptions } from 'node:http';
import { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { isWrite } from '../../classify/exchange.js';
import { field, textField } from '../../classify/field.js';
import { neverConnected } from '../../classify/unsent.js';
import { refusalIn } from '../../context/refusal.js';
import type { Scope } from '../../context/scope.js';
import { currentSender } from '../../wire/sender.js';
import { carry, Exchange } from '../http-client/exchange.js';
import { headerReader, isProxied, OWN_HEADERS, withOwnHeaders } from '../http-client/headers.js';
import { noteEmptyUpload, noteRead, noteUpload } from '../http-client/spent-bodies.js';
import { isTelemetry } from '../http-client/telemetry.js';
import type { Instrument } from '../instrument.js';
import { ignoreErrors, spyOnEvents } from '../patch.js';

// The hooks are on prototypes, beneath `http.request`. So they also see a function that was imported
// by name or kept earlier, and never meet the wrappers that tracers and mocks put around it.

type AddRequest = (request: ClientRequest, options: RequestOptions) => void;
type StoreHeader = (this: ClientRequest, firstLine: string, headers: unknown) => void;

/** Holds null for a request that belongs to no scope, wherever it is finished. */
const EXCHANGE = Symbol.for('nestjs-retryable.exchange');

export const nodeHttp: Instrument = {
  name: 'node:http',
  kind: 'client',
  lost: 'Requests by axios, got and node:http may carry no flag or deadline, and their writes may be repeated.',
  install(patches) {
    // The constructor calls this, so it runs in the context of whoever makes the request.
    patches.wrap<AddRequest>(http.Agent.prototype, 'addRequest', (add, agent, args) => {
      ignoreErrors(() => exchangeOf(args[0])?.notePort(args[1]));
      add.apply(agent, args);
    });
    // Every way of giving headers ends here, where they become text.
    patches.wrap<StoreHeader>(requestPrototype(), '_storeHeader', (store, request, args) => {
      const headers = ignoreErrors(() => exchangeOf(request)?.addHeaders(args[1]));
      store.call(request, args[0], headers ?? args[1]);
    });
  },
};

/** nock puts a subclass in the place of `http.ClientRequest`. */
function requestPrototype(prototype: object = http.ClientRequest.prototype): object {
  const parent = Reflect.getPrototypeOf(prototype)!;
  return parent instanceof http.OutgoingMessage ? requestPrototype(parent) : prototype;
}

function exchangeOf(request: ClientRequest): NodeExchange | null {
  const known = (request as { [EXCHANGE]?: NodeExchange | null })[EXCHANGE];
  if (known !== undefined) return known;
  const scope = currentSender();
  const tied = scope && !isTelemetry(request.method, request.path, readerOf(request));
  const exchange = tied ? new NodeExchange(scope, request) : null;
  // Not enumerable, since clients put the request on their errors, and errors are logged.
  Reflect.defineProperty(request, EXCHANGE, { value: exchange });
  exchange?.start();
  return exchange;
}

function readerOf(request: ClientRequest): (name: string) => string | undefined {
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
    this.logWrite(request.method, readerOf(request));
    this.open();
    if (request.socket) this.follow(request.socket);
    spyOnEvents(request, (event, value) => this.onEvent(event, value));
  }

  notePort(options: RequestOptions): void {
    this.port = options.port;
  }

  /** `headers` is the list that the request was made with, or else Node's own table of them. */
  addHeaders(headers: unknown): unknown {
    const { request } = this;
    if (request.destroyed) return headers;
    const own = this.ownHeaders(() => this.target());
    const listed = headers === null || Array.isArray(headers);
    this.logWrite(request.method, listed ? headerReader(headers) : readerOf(request));
    const duplicate = this.duplicate();
    if (duplicate) this.destroy(duplicate);
    this.noteBody();
    if (listed) return withOwnHeaders(headers ?? [], own);
    for (const name of OWN_HEADERS) {
      if (own?.[name]) request.setHeader(name, own[name]);
      else if (request.hasHeader(name)) request.removeHeader(name);
    }
    return headers;
  }

  protected override destroy(reason: unknown): void {
    // Without a listener, the error of a request that nobody awaits would end the process.
    this.request.on('error', () => {}).destroy(reason as Error);
  }

  private noteBody(): void {
    const { method, path } = this.request;
    if (method === 'GET' || method === 'HEAD') return;
    // Node has set the length by now if `end()` came before any `write()`.
    const length = field(this.request, '_contentLength');
    if (length === 0) return noteEmptyUpload(this.scope, `${method} ${path}`);
    const streamed = length === null && !this.request.hasHeader('content-length');
    noteUpload(this.scope, streamed ? `${method} ${path}` : undefined);
  }

  /** Without an error, which a stream that nobody reads has no listener for. */
  override release(): void {
    const response = this.body!;
    // got reads it this way, and would raise an error of its own.
    if (response.listenerCount('readable') > 0) return;
    if (response.readableDidRead && !this.response!.failed) return;
    // A body that has arrived whole stays readable, as the method may have kept it for its retry.
    if (response.complete) return void response.socket?.destroy();
    noteRead(this.scope, response);
    response.destroy();
  }

  protected get url(): string {
    const { path } = this.request;
    return isProxied(path) ? path : this.target() + path;
  }

  private target(): string {
    const { request } = this;
    const { protocol, host, path } = request;
    if (isProxied(path) || request.method === 'CONNECT') return path;
    const port = this.port ?? /:(\d+)$/.exec(String(request.getHeader('host')))?.[1] ?? '';
    return `${protocol}//${host.includes(':') ? `[${host}]` : host}:${port}`;
  }

  private onEvent(event: unknown, value: unknown): void {
    if (event === 'socket') {
      this.follow(value as Socket);
    } else if (event === 'response') {
      const response = (this.body = value as IncomingMessage);
      this.respond(response.statusCode!, response.rawHeaders, true);
      carry(this.write, response);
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
