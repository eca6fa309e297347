import { field, isObject } from '../../classify/field.js';
import { storage } from '../../context/scope.js';
import type { Instrument } from '../instrument.js';
import { listLoadedFiles, loadedCopies } from '../internals.js';
import { ignoreErrors, type AnyMethod, type Patches } from '../patch.js';

// Prisma collects the statements of all transactions, and sends them a tick later in the context of
// whoever was first. One call would then seem to have made the writes of all. With a batcher each,
// they reach the driver in their own contexts.

/** A generated client may have a copy of its own. */
const RUNTIME = /\/runtime\/(?:client|library)\.js$/;

/**
 * Prisma does not export the batcher's class, so it is found through a client: one of the generated class,
 * if that is CommonJS, or one among the app's providers.
 */
export const prisma: Instrument<unknown[]> = {
  name: 'Prisma',
  kind: 'app',
  lost: "Under load, a Prisma transaction may be taken for another call's, and so be repeated or not retried.",
  install(patches, providers) {
    for (const each of providers.flatMap(withFields)) patchBatcherOf(patches, each);
    listLoadedFiles();
    if (!loadedCopies(RUNTIME).some((each) => field(each, 'getPrismaClient'))) return 'absent';
    for (const prototype of generatedClasses()) {
      patches.wrap<AnyMethod>(prototype, '_request', (request, client, args) => {
        patches.tryStep(() => patchBatcherOf(patches, client));
        return request.apply(client, args);
      });
    }
    if (patches.isEmpty) throw new Error('no provider is a PrismaClient, or has one in a field');
  },
};

/** The generated client can be anywhere. Gives the prototype of each. */
function generatedClasses(): object[] {
  return loadedCopies<object>(/\.[cm]?[jt]s$/).flatMap((exports) => {
    const own = ignoreErrors(() => Object.getOwnPropertyDescriptor(exports, 'PrismaClient'));
    const prototype = (own?.value as { prototype?: object } | undefined)?.prototype;
    return typeof field(prototype, '_request') === 'function' ? [prototype!] : [];
  });
}

function patchBatcherOf(patches: Patches, client: unknown): void {
  const batcher = field(field(client, '_requestHandler'), 'dataloader');
  // A mock that answers to every name is no batcher.
  const prototype = isObject(field(batcher, 'batches')) && Object.getPrototypeOf(batcher);
  if (typeof field(prototype, 'dispatchBatches') === 'function') separate(patches, prototype);
}

/** A service may hold its client in a field. No getter is run. */
function withFields(provider: unknown): unknown[] {
  if (!isObject(provider)) return [];
  const fields = ignoreErrors(() =>
    Symbol.iterator in provider ? [] : Object.values(Object.getOwnPropertyDescriptors(provider)),
  );
  return [provider, ...(fields ?? []).map(({ value }): unknown => value)];
}

/** All clients of one Prisma runtime share `prototype`, also those that are made later. */
function separate(patches: Patches, prototype: object): void {
  const byClient = new WeakMap<object, WeakMap<object, object>>();
  patches.wrap<AnyMethod<object>>(prototype, 'request', (request, shared, args) => {
    const owner = ownerOf(field(args[0], 'transaction'), shared);
    if (!isObject(owner)) return request.apply(shared, args);
    let batchers = byClient.get(shared);
    if (!batchers) byClient.set(shared, (batchers = new WeakMap()));
    let own = batchers.get(owner);
    if (!own) {
      own = Object.assign(Object.create(shared) as object, { batches: {}, tickActive: false });
      batchers.set(owner, own);
    }
    return request.apply(own, args);
  });
}

/** The members of a `$transaction([...])` share a lock, and must stay in one batch. */
function ownerOf(transaction: unknown, nobody: object): unknown {
  const interactive = field(transaction, 'kind') === 'itx';
  return interactive ? (storage.getStore() ?? nobody) : field(transaction, 'lock');
}
