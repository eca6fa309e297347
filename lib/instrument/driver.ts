import { storage } from '../context/scope.js';
import { shared } from '../settings/shared.js';
import { currentSender } from '../wire/sender.js';
import type { Instrument } from './instrument.js';
import { loadedCopies } from './internals.js';
import type { AnyMethod, Patches } from './patch.js';

// oxlint-disable-next-line typescript/no-explicit-any -- each file's exports have a shape of their own
type PatchFile = (patches: Patches, exports: any) => void;

interface Driver extends Pick<Instrument, 'name' | 'lost'> {
  /** The CommonJS files to patch, each by the end of its path, written with `/`. */
  readonly files: readonly [path: RegExp, patch: PatchFile][];
}

/** Told of each CommonJS file that Node loads. */
export const loadListeners = shared(
  'load-listeners',
  () => new Set<(path: string, exports: unknown) => void>(),
);

const listening = new WeakSet<Patches>();

/**
 * The instrument of a package that is patched only if the app loads it, so that one which is merely
 * installed costs nothing. Every copy is patched, and one that is loaded later too.
 */
export function driver({ name, lost, files }: Driver): Instrument {
  const install = (patches: Patches): 'absent' => {
    const patchFile = (path: string, exports: unknown): void => {
      for (const [pattern, patch] of files) {
        if (pattern.test(path)) patches.tryStep(() => patch(patches, exports));
      }
    };
    if (!listening.has(patches)) {
      listening.add(patches);
      loadListeners.add(patchFile);
      patches.onUndo.add(() => loadListeners.delete(patchFile));
    }
    for (const [pattern, patch] of files) {
      for (const exports of loadedCopies(pattern)) patches.tryStep(() => patch(patches, exports));
    }
    // It is active from its first patch, whenever that is made.
    return 'absent';
  };
  return { name, kind: 'client', lost, install };
}

/** A pool calls back in the context of whoever has freed a connection. This gives the caller's back. */
export function keepContext(patches: Patches, holder: object, method: string): void {
  patches.wrap<AnyMethod>(holder, method, (original, self, args) => {
    // To wait for a connection is to have sent something: it is no limiter's queue.
    currentSender();
    const at = args.findIndex((arg) => typeof arg === 'function');
    if (at >= 0) args[at] = inThisScope(args[at] as AnyMethod);
    return original.apply(self, args);
  });
}

/** Only this library's context is kept: `AsyncResource.bind` costs ten times as much. */
export function inThisScope<F extends (...args: never[]) => unknown>(callback: F): F {
  const scope = storage.getStore();
  return function (this: unknown, ...args: never[]): unknown {
    return storage.run(scope, Reflect.apply, callback, this, args);
  } as F;
}
