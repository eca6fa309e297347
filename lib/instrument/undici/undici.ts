import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { field, isObject } from '../../classify/field.js';
import { storage } from '../../context/scope.js';
import type { Instrument } from '../instrument.js';
import { loadedCopies, symbolField } from '../internals.js';
import { ignoreErrors, type AnyMethod, type Patches } from '../patch.js';
import { dispatchInScope, type Dispatcher } from './dispatch.js';
import { globalDispatchers } from './global-dispatchers.js';

// Every Agent, Pool and Client of one copy of undici inherits `dispatch` from one class. That is the
// only place where a request is still in its caller's context: undici's diagnostics channels hear
// of it once it has left the pool's queue, in the context of whoever freed the connection.

const MODULES = /\/undici\/(?:index|lib\/(?:dispatcher\/)?dispatcher-base)\.js$/;
const CONNECTED = 'undici:client:connected';

type Exports = { prototype?: object; Agent?: Exports };

export const undici: Instrument = {
  name: 'undici',
  kind: 'client',
  lost: "Requests through an app's or an SDK's own Agent, Pool or Client are not seen, so their writes may be repeated.",
  install(patches) {
    if (patches.onUndo.size === 0) {
      // A copy that is bundled, or loaded later, shows itself when it first connects.
      const onConnected = (message: unknown): unknown =>
        ignoreErrors(() => patchCopy(patches, symbolField(field(message, 'socket'), 'client')));
      subscribe(CONNECTED, onConnected);
      patches.onUndo.add(() => unsubscribe(CONNECTED, onConnected));
    }
    for (const [holder, key] of globalDispatchers()) patchCopy(patches, Reflect.get(holder, key));
    for (const copy of loadedCopies<Exports>(MODULES)) {
      if (patchCopy(patches, (copy.Agent ?? copy).prototype)) continue;
      patches.fail(new Error('the base class of its dispatchers is missing'));
    }
  },
};

/** Finds the base class by its members, since a bundler may have renamed it. False if there is none. */
function patchCopy(patches: Patches, base: unknown): boolean {
  if (!isObject(base)) return false;
  if (!Object.hasOwn(base, 'dispatch') || !Object.hasOwn(base, 'closed'))
    return patchCopy(patches, Reflect.getPrototypeOf(base));
  // A pool dispatches its queue on this event, which one caller can set off by reading a body.
  patches.wrap<AnyMethod>(base, 'emit', (emit, self, args) =>
    args[0] === 'drain'
      ? storage.run(undefined, () => emit.apply(self, args))
      : emit.apply(self, args),
  );
  patches.wrap<Dispatcher['dispatch']>(base, 'dispatch', (dispatch, self, args) => {
    if (!storage.getStore()) return dispatch.apply(self, args);
    // Beneath this there is no scope, or a socket would lend its opener's to later callers' redirects.
    const beneath: Dispatcher = {
      dispatch: (...changed) => storage.run(undefined, () => dispatch.apply(self, changed)),
    };
    return dispatchInScope(beneath, ...args);
  });
  return true;
}
