import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { createRequire } from 'node:module';
import { field, isObject } from '../../classify/field.js';
import { storage } from '../../context/scope.js';
import { dispatchInScope, type Dispatcher } from './dispatch.js';
import { harmlessly, Patch } from '../patch.js';

// Every Agent, Pool and Client of one copy of undici inherits `dispatch` from one class. That is the
// only place where a request is still in its caller's context: undici's diagnostics channels hear
// of it once it has left the pool's queue, in the context of whoever freed the connection.

const BASE_MODULE = /[\\/]undici[\\/]lib[\\/](?:dispatcher[\\/])?dispatcher-base\.js$/;
const CONNECTED = 'undici:client:connected';

type Emit = (this: object, ...args: unknown[]) => boolean;

/** Ties the requests of dispatchers that an app or an SDK has made for itself to their scopes. */
export class UndiciCopies {
  private readonly patches = new Map<object, Pick<Patch<unknown>, 'undo'>[]>();

  /** A copy that is bundled, or loaded later, shows itself when it first connects. */
  private readonly hearConnection = (message: unknown): void =>
    harmlessly(() => this.adopt(undiciClientOf(field(message, 'socket'))));

  constructor() {
    subscribe(CONNECTED, this.hearConnection);
  }

  /** Also looks among the loaded modules, since an SDK may bring a copy of its own. */
  refresh(dispatchers: unknown[]): void {
    for (const dispatcher of dispatchers) this.adopt(dispatcher);
    const { cache } = createRequire(process.execPath);
    for (const path of Object.keys(cache)) {
      if (BASE_MODULE.test(path)) harmlessly(() => this.adopt(cache[path]!.exports.prototype));
    }
  }

  undo(): void {
    unsubscribe(CONNECTED, this.hearConnection);
    for (const patch of [...this.patches.values()].flat()) patch.undo();
  }

  private adopt(dispatcher: unknown): void {
    const base = baseOf(dispatcher);
    if (!base || this.patches.has(base)) return;
    this.patches.set(base, [patchDispatch(base), patchDrain(base)]);
  }
}

/** The undici Client that a socket or an HTTP/2 session belongs to, if any. */
export function undiciClientOf(connection: unknown): unknown {
  if (!isObject(connection)) return undefined;
  const key = Object.getOwnPropertySymbols(connection).find((key) => key.description === 'client');
  return key && Reflect.get(connection, key);
}

/** By its members, since a bundler may have renamed the class. */
function baseOf(dispatcher: unknown): object | undefined {
  if (!isObject(dispatcher)) return undefined;
  const isBase = Object.hasOwn(dispatcher, 'dispatch') && Object.hasOwn(dispatcher, 'closed');
  return isBase ? dispatcher : baseOf(Reflect.getPrototypeOf(dispatcher));
}

/** Beneath this there is no scope, or a socket would lend its opener's to later callers' redirects. */
function patchDispatch(base: object): Patch<Dispatcher['dispatch']> {
  return new Patch<Dispatcher['dispatch']>(
    base,
    'dispatch',
    (dispatch, patch) =>
      function (this: Dispatcher, options, handler) {
        if (!patch.active || !storage.getStore()) return dispatch.call(this, options, handler);
        const beneath: Dispatcher = {
          dispatch: (...args) => storage.run(undefined, () => dispatch.apply(this, args)),
        };
        return dispatchInScope(beneath, options, handler);
      },
  );
}

/** A pool dispatches its queue on this event, which one caller can set off by reading a body. */
function patchDrain(base: object): Patch<Emit> {
  return new Patch<Emit>(
    base,
    'emit',
    (emit, patch) =>
      function (...args) {
        if (args[0] !== 'drain' || !patch.active) return emit.apply(this, args);
        return storage.run(undefined, () => emit.apply(this, args));
      },
  );
}
