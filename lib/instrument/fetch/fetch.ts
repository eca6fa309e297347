import { field } from '../../classify/field.js';
import { activeScope, type Scope } from '../../context/scope.js';
import { headersFor, sendingScope } from '../../wire/sender.js';
import { dispatched, tap, type Dispatcher } from '../undici/dispatch.js';
import { refusalIn } from '../../context/refusal.js';
import { isWrite } from '../../classify/exchange.js';
import type { GlobalDispatchers } from '../undici/global-dispatchers.js';
import { harmlessly, Patch } from '../patch.js';
import { isReadOnce, noteRead } from '../http-client/spent-bodies.js';
import { UnseenFetch } from './unseen-fetch.js';

type Fetch = typeof fetch;
type Init = Omit<RequestInit, 'dispatcher'> & { dispatcher?: Dispatcher };
type Arguments = [input: string | URL | Request, init?: Init];

/** The work is done at the dispatcher. This sees to it that a request gets there, or stands in. */
export function patchFetch(dispatchers: GlobalDispatchers): Patch<Fetch> {
  return new Patch<Fetch>(globalThis, 'fetch', (original, patch) => {
    // nock and msw answer before any dispatcher is reached, and may want to match on our headers.
    const mocked = original.name === 'fetchProxy';
    const apply = (_: Fetch, self: unknown, given: Arguments): Promise<Response> => {
      const scope = patch.active ? sendingScope() : undefined;
      if (!scope) return Reflect.apply(original, self, given);
      harmlessly(() => noteBody(scope, given));
      const refusal = refusalIn(
        scope,
        isWrite(harmlessly(() => memberOf(given, 'method')?.toString()) ?? 'GET'),
      );
      if (refusal) return Promise.reject(refusal.reason);
      dispatchers.refresh();
      const args = harmlessly(() => prepare(given, mocked ? scope : undefined)) ?? given;
      const before = dispatched;
      const outcome: Promise<Response> = Reflect.apply(original, self, args);
      if (dispatched !== before) return withAbortReason(scope, outcome);
      return harmlessly(() => standIn(scope, outcome, args)) ?? outcome;
    };
    // A proxy keeps the properties of a mock, and the marks by which tracers know their own wrapper.
    return new Proxy(original, { apply });
  });
}

/** The dispatcher is given only a wrapper, which is new for each request. */
function noteBody(scope: Scope, args: Arguments): void {
  const body = memberOf(args, 'body');
  if (isReadOnce(body)) noteRead(scope, body);
}

function prepare(given: Arguments, mockedIn: Scope | undefined): Arguments {
  const [input] = given;
  let [, init] = given;
  if (init?.dispatcher) init = extend(init, { dispatcher: tap(init.dispatcher, () => true) });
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
function withAbortReason(sender: Scope, outcome: Promise<Response>): Promise<Response> {
  const scope = activeScope(sender);
  if (!scope?.abortable) return outcome;
  return Promise.resolve(outcome).catch((error: unknown) => {
    throw scope.aborted ? scope.aborted.reason : error;
  });
}

function standIn(scope: Scope, outcome: Promise<Response>, args: Arguments): Promise<Response> {
  const signal = memberOf(args, 'signal');
  // fetch has refused it without sending anything.
  if (field(signal, 'aborted') === true) return outcome;
  const url = urlOf(args);
  const origin = URL.canParse(url) ? new URL(url).origin : url;
  const method = (memberOf(args, 'method') ?? 'GET').toUpperCase();
  return new UnseenFetch(scope, method, origin).follow(outcome, memberOf(args, 'headers'), signal);
}

function memberOf<K extends keyof Init>([input, init]: Arguments, key: K): Init[K] {
  return init?.[key] ?? (field(input, key) as Init[K]);
}

function urlOf([input]: Arguments): string {
  return typeof input === 'object' && 'url' in input ? input.url : String(input);
}
