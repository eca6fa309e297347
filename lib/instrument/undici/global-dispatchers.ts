import { runInThisContext } from 'node:vm';
import { tap, type Dispatcher } from './dispatch.js';
import { Patch } from '../patch.js';

/** Where every copy of undici, Node's own included, keeps the dispatcher that it uses by default. */
const KEYS = [Symbol.for('undici.globalDispatcher.1'), Symbol.for('undici.globalDispatcher.2')];

interface Slot {
  readonly realm: object;
  readonly key: symbol;
  patch?: Patch<Dispatcher>;
}

/** Taps the default dispatchers, which also serve a `fetch` that was kept earlier, and undici's own. */
export class GlobalDispatchers {
  private readonly slots: Slot[];

  constructor() {
    // Under jest, Node's fetch belongs to another realm than `globalThis`.
    const main = runInThisContext('globalThis') as typeof globalThis;
    // Node loads its undici, which makes the dispatcher, when one of its classes is first read.
    Reflect.get(main, 'Response');
    const realms = [...new Set([main, globalThis])];
    this.slots = realms.flatMap((realm) => KEYS.map((key) => ({ realm, key })));
  }

  get current(): unknown[] {
    return this.slots.map(({ realm, key }): unknown => Reflect.get(realm, key));
  }

  /** `setGlobalDispatcher` cannot be intercepted, so this looks for what it has changed. */
  refresh(): void {
    for (const slot of this.slots) {
      if (slot.patch?.outermost || !Reflect.get(slot.realm, slot.key)) continue;
      slot.patch?.undo();
      slot.patch = new Patch<Dispatcher>(slot.realm, slot.key, (dispatcher, patch) =>
        tap(dispatcher, () => patch.active),
      );
    }
  }

  undo(): void {
    for (const slot of this.slots) slot.patch?.undo();
  }
}
