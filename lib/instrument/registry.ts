import type { Runtime } from '../context/runtime.js';
import { shared } from '../settings/shared.js';
import { settingsOf } from '../wire/options.js';
import { patchFetch } from './fetch/fetch.js';
import { GlobalDispatchers } from './undici/global-dispatchers.js';
import { patchNodeHttp } from './node-http/node-http.js';
import { patchNodeHttp2 } from './node-http2/node-http2.js';
import { harmlessly, type Patch } from './patch.js';
import { patchStreams } from './http-client/spent-bodies.js';
import { UndiciCopies } from './undici/undici-copies.js';

class Instrumentation {
  private readonly dispatchers = new GlobalDispatchers();
  private readonly undici = new UndiciCopies();
  private readonly nodeHttp = [...patchNodeHttp(), ...patchStreams(), harmlessly(patchNodeHttp2)];
  private fetch: Patch<typeof fetch> | undefined = undefined;

  /** Catches up with whoever has loaded undici, or replaced fetch or its dispatcher. */
  refresh(): void {
    harmlessly(() => this.undici.refresh(this.dispatchers.current));
    this.dispatchers.refresh();
    if (this.fetch?.outermost || typeof globalThis.fetch !== 'function') return;
    this.fetch?.undo();
    this.fetch = patchFetch(this.dispatchers);
  }

  undo(): void {
    for (const patch of [this.fetch, this.dispatchers, this.undici, ...this.nodeHttp]) {
      patch?.undo();
    }
  }
}

const clients = shared('http-clients', () => ({
  users: new Set<Runtime>(),
  instrumentation: undefined as Instrumentation | undefined,
}));

/** Instruments the HTTP clients until every runtime that asked has released them. */
export function instrumentClients(runtime: Runtime): void {
  if (!settingsOf(runtime).instrument) return;
  clients.users.add(runtime);
  (clients.instrumentation ??= new Instrumentation()).refresh();
}

export function releaseClients(runtime: Runtime): void {
  clients.users.delete(runtime);
  if (clients.users.size > 0) return;
  clients.instrumentation?.undo();
  clients.instrumentation = undefined;
}
