import { inThisScope } from '../driver.js';
import type { AnyMethod, Patches } from '../patch.js';

type Buffered = [method: string | AnyMethod, args: unknown[]];
type Collection = Record<string, AnyMethod> & { queue: Buffered[] };

const inCallersScope = new WeakMap<Buffered, AnyMethod>();

/** Mongoose 7 and 8 run what was buffered before they connected in the context of whoever connected. */
export function patchBuffer(patches: Patches, { prototype }: { prototype: object }): void {
  patches.wrap<AnyMethod<Collection>>(prototype, 'addQueue', (add, collection, args) => {
    const result = add.apply(collection, args);
    const [name] = args;
    if (typeof name !== 'string') return result;
    const method = inThisScope<AnyMethod>((...given) => collection[name](...given));
    patches.tryStep(() => inCallersScope.set(collection.queue.at(-1)!, method));
    return result;
  });
  // Not sooner: an operation that times out is taken off the queue by its name.
  patches.wrap<AnyMethod<Collection>>(prototype, 'doQueue', (run, collection, args) => {
    patches.tryStep(() => {
      for (const each of collection.queue) each[0] = inCallersScope.get(each) ?? each[0];
    });
    return run.apply(collection, args);
  });
}
