import { isWrite, keyAmong } from '../../classify/exchange.js';
import { field } from '../../classify/field.js';
import { readResponseSignals, wasTurnedAway } from '../../classify/response-signals.js';
import { LastResponse } from '../../context/last-response.js';
import { refusalIn } from '../../context/refusal.js';
import { activeScope, leftoversOf, storage, type Scope } from '../../context/scope.js';
import { WatchedWrite } from '../../context/writes/watched-write.js';
import { headersFor, currentSender } from '../../wire/sender.js';
import { carry, type Exchange } from '../http-client/exchange.js';
import { headerReader } from '../http-client/headers.js';
import { isTelemetry } from '../http-client/telemetry.js';
import { isReadOnce, noteRead } from '../http-client/spent-bodies.js';
import type { Instrument } from '../instrument.js';
import { ignoreErrors } from '../patch.js';
import { dispatching, watchDispatcher, type Dispatcher } from '../undici/dispatch.js';
import { globalDispatchers } from '../undici/global-dispatchers.js';
import { UnseenFetch } from './unseen-fetch.js';

type Fetch = typeof fetch;
type Init = Omit<RequestInit, 'dispatcher'> & { dispatcher?: Dispatcher };
type Arguments = [input: string | URL | Request, init?: Init];

/** The work is done at the default dispatchers, which also serve a `fetch` that was kept earlier. */
export const globalFetch: Instrument = {
  name: 'fetch',
  kind: 'client',
  lost: 'Requests by fetch may carry no flag or deadline, and outlive an attempt that has timed out.',
  install(patches) {
    if (typeof globalThis.fetch !== 'function') return 'absent';
    const dispatchers = globalDispatchers();
    // `setGlobalDispatcher` cannot be intercepted, so each fetch looks for what it has changed.
    const watchDispatchers = (): number => {
      const found = dispatchers.filter(([holder, key]) => Reflect.get(holder, key));
      for (const [holder, key] of found) patches.replace(holder, key, watchDispatcher);
      return found.length;
    };
    patches.replace<Fetch>(globalThis, 'fetch', (fetch, isActive) =>
      watchFetch(fetch, isActive, watchDispatchers),
    );
    if (watchDispatchers() === 0) throw new Error('its default dispatcher is missing');
  },
};

/** Sees to it that a request reaches a watched dispatcher, or else follows it from outside. */
function watchFetch(original: Fetch, isActive: () => boolean, watchDispatchers: () => void): Fetch {
  // nock and msw answer before any dispatcher is reached, and may want to match on our headers.
  const mocked = original.name === 'fetchProxy';
  const apply = (_: Fetch, self: unknown, given: Arguments): Promise<Response> => {
    const scope = isActive() ? currentSender() : undefined;
    const method = ignoreErrors(() => memberOf(given, 'method')?.toString()) ?? 'GET';
    if (!scope) {
      const response: Promise<Response> = Reflect.apply(original, self, given);
      const mayBeBorrowed = isActive() && !storage.getStore() && isWrite(method);
      return (mayBeBorrowed && ignoreErrors(() => followScopeless(response, given))) || response;
    }
    ignoreErrors(() => noteBodyAndSignal(scope, given));
    const refusal = refusalIn(scope, isWrite(method));
    if (refusal) return Promise.reject(refusal.reason);
    ignoreErrors(watchDispatchers);
    const args = ignoreErrors(() => prepare(given, mocked ? scope : undefined)) ?? given;
    const [response, exchanges] = listenTo(() => Reflect.apply(original, self, args));
    if (exchanges.length > 0)
      return withAbortReason(scope, carrying(exchanges[0]?.write, response));
    return ignoreErrors(() => followUnseen(scope, response, args)) ?? response;
  };
  // A proxy keeps the properties of a mock, and the marks by which tracers know their own wrapper.
  return new Proxy(original, { apply });
}

function listenTo(send: () => Promise<Response>): [Promise<Response>, (Exchange | undefined)[]] {
  const exchanges: (Exchange | undefined)[] = [];
  const outer = dispatching.listener;
  dispatching.listener = (exchange) => {
    exchanges.push(exchange);
    outer?.(exchange);
  };
  try {
    return [send(), exchanges];
  } finally {
    dispatching.listener = outer;
  }
}

/** A Response does not name its method, and may be handed to a call in another context. */
function carrying(write: WatchedWrite | undefined, response: Promise<Response>): Promise<Response> {
  return write ? response.then((value) => carry(write, value)) : response;
}

/** A limiter that is also used outside any call can run a call's request with no scope at all. */
function followScopeless(outcome: Promise<Response>, args: Arguments): Promise<Response> {
  const header = headerReader(memberOf(args, 'headers'));
  if (isTelemetry('POST', urlOf(args), header)) return outcome;
  const write = new WatchedWrite(undefined, 'http', keyAmong(header));
  const read = (response: Response): Response => {
    const failure =
      response.status >= 400 && readResponseSignals(response.status, response.headers);
    if (failure && !response.redirected && wasTurnedAway(failure)) write.retract();
    if (failure) write.answered(new LastResponse(failure));
    return carry(write, response);
  };
  return outcome.then(
    (response) => ignoreErrors(() => read(response)) ?? response,
    (error: unknown) => {
      write.failed(error);
      throw error;
    },
  );
}

/** The dispatcher is given no signal, and only a new wrapper of the body. */
function noteBodyAndSignal(scope: Scope, args: Arguments): void {
  const body = memberOf(args, 'body');
  if (isReadOnce(body)) noteRead(scope, body);
  const signal = memberOf(args, 'signal');
  const leftovers = signal?.aborted ? leftoversOf(scope) : undefined;
  if (leftovers) leftovers.abortedSignal = signal!;
}

function prepare(given: Arguments, mockedIn: Scope | undefined): Arguments {
  const [input] = given;
  let [, init] = given;
  if (init?.dispatcher)
    init = extend(init, { dispatcher: watchDispatcher(init.dispatcher, () => true) });
  const own = mockedIn && headersFor(mockedIn, () => [urlOf(given)]);
  if (own) {
    const headers = new Headers(memberOf(given, 'headers'));
    for (const [name, value] of Object.entries(own)) headers.set(name, value);
    init = extend(init ?? {}, { headers });
  }
  return init === given[1] ? given : [input, init];
}

/** `init` may keep its members on a prototype, as a Request does. */
function extend(init: Init, changes: Init): Init {
  return new Proxy(
    { ...init, ...changes },
    {
      get: (copy, key): unknown => Reflect.get(key in copy ? copy : init, key),
    },
  );
}

/** Rejects as an aborted signal would: with the reason, which fetch has made a mere cause. */
function withAbortReason(sender: Scope, response: Promise<Response>): Promise<Response> {
  const scope = activeScope(sender);
  if (!scope?.abortable) return response;
  return Promise.resolve(response).catch((error: unknown) => {
    throw scope.aborted ? scope.aborted.reason : error;
  });
}

function followUnseen(
  scope: Scope,
  response: Promise<Response>,
  args: Arguments,
): Promise<Response> {
  const signal = memberOf(args, 'signal');
  // fetch has refused it without sending anything.
  if (field(signal, 'aborted') === true) return response;
  const url = urlOf(args);
  const origin = URL.canParse(url) ? new URL(url).origin : url;
  const method = (memberOf(args, 'method') ?? 'GET').toUpperCase();
  return new UnseenFetch(scope, method, origin, url).follow(
    response,
    memberOf(args, 'headers'),
    signal,
  );
}

function memberOf<K extends keyof Init>([input, init]: Arguments, key: K): Init[K] {
  return init?.[key] ?? (field(input, key) as Init[K]);
}

function urlOf([input]: Arguments): string {
  return typeof input === 'object' && 'url' in input ? input.url : String(input);
}
