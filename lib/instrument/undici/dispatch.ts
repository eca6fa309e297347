import { Readable } from 'node:stream';
import timers from 'node:timers';
import { isWrite } from '../../classify/exchange.js';
import { field } from '../../classify/field.js';
import { refusalIn } from '../../context/refusal.js';
import type { Scope } from '../../context/scope.js';
import { CallCancelledError, type Abort } from '../../errors/errors.js';
import { settingsOf } from '../../wire/options.js';
import { currentSender } from '../../wire/sender.js';
import { sendsTo } from '../../wire/trust.js';
import { UnseenFetch } from '../fetch/unseen-fetch.js';
import { Exchange, isInRetry } from '../http-client/exchange.js';
import { headerReader, isProxied, withOwnHeaders } from '../http-client/headers.js';
import { isReadOnce, noteEmptyUpload, noteRead, noteUpload } from '../http-client/spent-bodies.js';
import { isTelemetry } from '../http-client/telemetry.js';
import { ignoreErrors, viewOf } from '../patch.js';

// fetch hands each request, and each redirect that it follows, to an undici dispatcher. Standing
// there shows each of them and whether it connected, and changes nothing that the caller can see.

export interface Dispatcher {
  dispatch(options: DispatchOptions, handler: Handler): boolean;
}

/** On the options, since an interceptor copies those but hides the handler. */
const WATCHED = Symbol('watched');
/** How long a good response of a failed attempt may wait for its reader. */
const TIME_TO_READ_MS = 100;

interface DispatchOptions {
  [WATCHED]?: true;
  origin?: string | URL;
  path: string;
  method: string;
  headers?: unknown;
  body?: unknown;
  upgrade?: unknown;
  maxRedirections?: number;
}

/** Its methods are those of `CallbackExchange`, or from undici 7 on those of `ControllerExchange`. */
type Handler = Record<string, ((...args: unknown[]) => unknown) | undefined>;

/** While it runs, fetch listens here for its own request. One of telemetry has no exchange. */
export const dispatching: { listener?: (exchange: Exchange | undefined) => void } = {};

/** The same dispatcher, with its requests tied to their scopes for as long as `isActive`. */
export function watchDispatcher(dispatcher: Dispatcher, isActive: () => boolean): Dispatcher {
  return viewOf(dispatcher, {
    dispatch: (...args) =>
      isActive() ? dispatchInScope(dispatcher, ...args) : dispatcher.dispatch(...args),
  });
}

/** Ties a request to the scope that it is made in, unless a dispatcher further out has done so. */
export function dispatchInScope(
  dispatcher: Dispatcher,
  options: DispatchOptions,
  handler: Handler,
): boolean {
  const scope = options?.[WATCHED] ? undefined : currentSender();
  const exchange = scope && ignoreErrors(() => begin(scope, options, handler));
  return exchange ? exchange.send(dispatcher, options) : dispatcher.dispatch(options, handler);
}

function begin(scope: Scope, options: DispatchOptions, handler: Handler): UndiciExchange | void {
  if (options.upgrade || options.method === 'CONNECT') return;
  UnseenFetch.handOver(scope, options.method, options.origin);
  const exchange = isTelemetry(options.method, options.path, headerReader(options.headers))
    ? undefined
    : new (handler.onConnect ? CallbackExchange : ControllerExchange)(scope, handler);
  dispatching.listener?.(exchange);
  return exchange;
}

/** Before undici 7, the error of a body that `request` gave and nobody reads would end the process. */
function muteBodyOf(handler: unknown): void {
  for (let each = handler; each; each = field(each, 'handler')) {
    const body = field(each, 'res');
    if (body instanceof Readable) body.on('error', () => {});
  }
}

abstract class UndiciExchange extends Exchange {
  /** More than one if the dispatcher itself follows redirects or retries. */
  private starts = 0;
  protected url = '';
  private pauses = 0;
  private isFull = false;
  private unwanted = false;
  private stop: ((reason: unknown) => void) | undefined = undefined;
  /** Set once the handler has been told of an abort of which the dispatcher knows nothing yet. */
  private destroyed: { reason: unknown } | undefined = undefined;

  constructor(
    scope: Scope,
    protected readonly handler: Handler,
  ) {
    super(scope);
  }

  protected get sent(): boolean {
    return this.starts > 0;
  }

  protected abstract report(error: unknown, controller?: unknown): void;

  send(dispatcher: Dispatcher, options: DispatchOptions): boolean {
    const body = ignoreErrors(() => this.watchBody(options)) ?? options.body;
    const refusal =
      refusalIn(this.scope, isWrite(options.method)) ?? ignoreErrors(() => this.enter(options));
    if (refusal) {
      this.abort(refusal);
      return true;
    }
    const headers = ignoreErrors(() => this.addHeaders(options)) ?? options.headers;
    const changed: DispatchOptions = { ...options, headers, body, [WATCHED]: true };
    return dispatcher.dispatch(changed, this as unknown as Handler);
  }

  private watchBody({ method, path, headers, body }: DispatchOptions): unknown {
    const { scope } = this;
    if (body == null) return body;
    if (isReadOnce(body)) noteRead(scope, body);
    const streamed =
      Symbol.asyncIterator in Object(body) && !headerReader(headers)('content-length');
    const target = streamed ? `${method} ${path}` : undefined;
    if (!target || !isInRetry(scope)) {
      noteUpload(scope, target);
      return body;
    }
    return (async function* (): AsyncIterable<unknown> {
      let chunks = 0;
      for await (const chunk of body as AsyncIterable<unknown>) {
        if (chunks++ === 0) noteUpload(scope, target);
        yield chunk;
      }
      if (chunks === 0) noteEmptyUpload(scope, target);
    })();
  }

  private enter({ method, headers, origin, path }: DispatchOptions): Abort | undefined {
    this.url = isProxied(path) ? path : `${origin?.toString().replace(/\/$/, '') ?? ''}${path}`;
    this.logWrite(method, headerReader(headers));
    const reason = this.duplicate();
    if (reason) return { cause: 'cancelled', reason };
    this.open();
    return undefined;
  }

  private addHeaders({ origin, path, headers, maxRedirections }: DispatchOptions): unknown {
    // Only a Pool or a Client knows where a request with no origin is going.
    const target = isProxied(path) ? path : origin?.toString();
    if (target === undefined) return headers;
    const toTarget = (): string => target;
    if (maxRedirections === 0) return withOwnHeaders(headers, this.ownHeaders(toTarget));
    // A dispatcher that may follow redirects by itself would take the headers anywhere. Its
    // requests get none, and keep those that were set by hand for a host that may have them.
    const allowed = sendsTo(settingsOf(this.scope.runtime), target);
    return allowed ? headers : withOwnHeaders(headers, undefined);
  }

  protected override destroy(reason: unknown): void {
    muteBodyOf(this.handler);
    if (this.stop) return this.stop(reason);
    // A request that waits for its connection can be stopped only once it has one.
    this.destroyed = { reason };
    this.report(reason);
  }

  /** The request has a connection, and is written next. False if it is not to be. */
  protected started(stop: (reason: unknown) => void): boolean {
    if (this.destroyed) {
      stop(this.destroyed.reason);
      return false;
    }
    this.starts++;
    this.stop = stop;
    return true;
  }

  protected answered(status: number, headers: unknown): void {
    if (status >= 200) ignoreErrors(() => this.respond(status, headers, this.starts <= 1));
  }

  /** A chunk of the body has been handed on. `isFull` if the handler can hold no more. */
  protected delivered(isFull: boolean): void {
    this.isFull = isFull;
    if (isFull && ++this.pauses === 1 && this.unwanted) this.release();
  }

  /** A body that its handler can hold whole ends by itself, and frees the connection. */
  override release(): void {
    this.unwanted = true;
    if (!this.isFull) return;
    const cancel = (): void => this.destroy(new CallCancelledError());
    if (this.response!.failed) return ignoreErrors(cancel);
    // A reader would let more data in.
    const cancelIfUnread = (): unknown => this.isFull && this.pauses === 1 && ignoreErrors(cancel);
    timers.setTimeout(cancelIfUnread, TIME_TO_READ_MS).unref();
  }

  protected failed(error: unknown, controller?: unknown): void {
    if (this.destroyed) return;
    this.fail(error);
    this.report(error, controller);
  }

  onResponseStarted(): unknown {
    return this.handler.onResponseStarted?.();
  }

  onBodySent(...args: unknown[]): unknown {
    return this.handler.onBodySent?.(...args);
  }

  onRequestSent(): unknown {
    return this.handler.onRequestSent?.();
  }
}

class CallbackExchange extends UndiciExchange {
  onConnect(abort: (reason: unknown) => void, context: unknown): void {
    if (this.started(abort)) this.handler.onConnect?.(abort, context);
  }

  onHeaders(status: number, headers: unknown, resume: unknown, statusText: unknown): unknown {
    this.answered(status, headers);
    return this.handler.onHeaders?.(status, headers, resume, statusText);
  }

  onData(chunk: unknown): unknown {
    const wantsMore = this.handler.onData?.(chunk);
    this.delivered(wantsMore === false);
    return wantsMore;
  }

  onComplete(trailers: unknown): void {
    this.close();
    this.handler.onComplete?.(trailers);
  }

  onError(error: unknown): void {
    this.failed(error);
  }

  protected report(error: unknown): void {
    this.handler.onError?.(error);
  }
}

class ControllerExchange extends UndiciExchange {
  onRequestStart(controller: { abort(reason: unknown): void }, context: unknown): void {
    if (this.started((reason) => controller.abort(reason))) {
      this.handler.onRequestStart?.(controller, context);
    }
  }

  onResponseStart(controller: unknown, status: number, headers: unknown, text: unknown): unknown {
    this.answered(status, headers);
    return this.handler.onResponseStart?.(controller, status, headers, text);
  }

  onResponseData(controller: unknown, chunk: unknown): unknown {
    const result = this.handler.onResponseData?.(controller, chunk);
    this.delivered(field(controller, 'paused') === true);
    return result;
  }

  onResponseEnd(controller: unknown, trailers: unknown): void {
    this.close();
    this.handler.onResponseEnd?.(controller, trailers);
  }

  onResponseError(controller: unknown, error: unknown): void {
    this.failed(error, controller);
  }

  protected report(error: unknown, controller?: unknown): void {
    this.handler.onResponseError?.(controller, error);
  }
}
