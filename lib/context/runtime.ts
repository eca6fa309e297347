import type { Abort } from '../errors/errors.js';
import { CounterRegistry } from '../metrics/counter-registry.js';
import type { Counters } from '../metrics/counters.js';
import { EventHub } from '../metrics/event-hub.js';
import { Dependencies } from '../protection/dependencies.js';
import { Alarms } from '../time/alarms.js';
import { MethodWrites } from './writes/method-writes.js';
import { SafeToRepeat } from './writes/safe-to-repeat.js';

/** A call that is waiting. */
export interface Waiting {
  /** Something has changed that may end the wait, such as a shutdown. */
  review(): void;
  /** Ends the wait early, if it is only for time to pass, and lets the call go on. */
  hurry?(): void;
}

/** What a hook may know of a call, and do to it. */
export interface HookedCall {
  readonly plan: { readonly name: string };
  readonly attempts: number;
  readonly durable: boolean;
  /** On the clock of `now()`. `totalTimeout` runs from here. */
  startedAt: number;
  abort(aborted: Abort): void;
}

/** Where a simulation of time and faults plugs in. */
export interface CallHooks {
  /** What it throws is taken for the method's own error. */
  beforeAttempt(call: HookedCall): void;
  /** Gives the milliseconds to really wait. */
  beforeBackoff(call: HookedCall, waitMs: number, lastError: unknown): number;
}

/** All that the calls of one app share. */
export class Runtime {
  readonly alarms = new Alarms();
  readonly events = new EventHub();
  readonly counters = new CounterRegistry();
  readonly dependencies = new Dependencies(this.alarms, (change) => this.events.emit(change));
  readonly waits = new Set<Waiting>();
  safeToRepeat = new SafeToRepeat();
  hooks: CallHooks | undefined = undefined;
  budgetsEnabled = true;
  retriesEnabled = true;
  closed = false;
  private readonly methodWrites = new WeakMap<Counters, MethodWrites>();
  private readonly closeListeners: (() => void | Promise<void>)[] = [];

  /** The calls that are counted together are those of one method. */
  writesOf(counters: Counters): MethodWrites {
    let writes = this.methodWrites.get(counters);
    if (!writes) this.methodWrites.set(counters, (writes = new MethodWrites(counters)));
    return writes;
  }

  onClose(listener: () => void | Promise<void>): void {
    this.closeListeners.push(listener);
  }

  switchRetries(enabled: boolean): void {
    this.retriesEnabled = enabled;
    for (const wait of this.waits) wait.review();
  }

  /** Resolves when the listeners have finished the work that a shutdown must not cut off. */
  async close(): Promise<void> {
    this.closed = true;
    for (const wait of this.waits) wait.review();
    await Promise.all(this.closeListeners.map(async (listener) => listener()));
  }
}
