import { CounterRegistry } from '../metrics/counter-registry.js';
import { EventHub } from '../metrics/event-hub.js';
import { Dependencies } from '../protection/dependencies.js';
import { Alarms } from '../time/alarms.js';
import type { Pause } from './pause.js';

/** Lets a test stand in for waits and faults. */
export interface Rehearsal {
  /** Runs in place of the method if it throws. */
  beforeAttempt(method: string, attempt: number): void;
  /** Before each wait: the error with which to end `call` instead, if it has gone on too long. */
  objection(method: string, call: object, lastError: unknown): Error | undefined;
  /** Gives the milliseconds to really wait. */
  wait(method: string, waitMs: number): number;
}

/** All that the calls of one app share. */
export class Runtime {
  readonly alarms = new Alarms();
  readonly events = new EventHub();
  readonly counters = new CounterRegistry();
  readonly dependencies = new Dependencies(this.alarms, (change) => this.events.emit(change));
  rehearsal: Rehearsal | undefined = undefined;
  retriesEnabled = true;
  closed = false;
  private readonly closeHooks: (() => void)[] = [];

  onClose(hook: () => void): void {
    this.closeHooks.push(hook);
  }

  switchRetries(enabled: boolean): void {
    this.retriesEnabled = enabled;
    this.reviewWaits();
  }

  close(): void {
    this.closed = true;
    this.reviewWaits();
    for (const hook of this.closeHooks) hook();
  }

  private reviewWaits(): void {
    for (const alarm of this.alarms.list()) (alarm as Partial<Pause>).waiter?.review();
  }
}
