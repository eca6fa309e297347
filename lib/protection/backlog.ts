import { NOT_SET, type Alarm, type Alarms } from '../time/alarms.js';
import { now } from '../time/clock.js';
import { Queue } from './queue.js';

/** A breaker has no timer, and another replica tells nobody of a free turn, so the first in line looks. */
const LOOK_EVERY_MS = 25;
/** A circuit can be closed by hand, or a limit raised, before the time that a refusal has named. */
const LONGEST_PAUSE_MS = 1000;

export interface HeldCall {
  wouldBeAdmitted(): boolean;
  wake(): void;
}

/** Calls that were refused and wait to be admitted, in order. Thousands cost no more than one. */
export class Backlog implements Alarm {
  dueAt = 0;
  heapIndex = NOT_SET;
  /** How many attempts have given back their permits. */
  releases = 0;
  private readonly calls = new Queue<HeldCall>();
  private pausedUntil = 0;
  private looksSoon = false;

  constructor(private readonly alarms: Alarms) {}

  get size(): number {
    return this.calls.size;
  }

  /** Returns the way to leave. `retryAfterMs` is that of the call's refusal. */
  join(call: HeldCall, retryAfterMs: number = 0): () => void {
    this.pausedUntil = now() + Math.min(retryAfterMs, LONGEST_PAUSE_MS);
    if (this.size === 0) this.lookLater();
    const leave = this.calls.join(call);
    return () => {
      leave();
      if (this.size === 0) this.alarms.clear(this);
    };
  }

  noteRelease(): void {
    this.releases++;
    this.lookSoon();
  }

  /** A slot has come free, or the call ahead has gone. By the next turn, that one has taken its permits. */
  private lookSoon(): void {
    if (this.size === 0 || this.looksSoon) return;
    this.looksSoon = true;
    setImmediate(() => {
      this.looksSoon = false;
      this.ring();
    });
  }

  ring(): void {
    if (this.size === 0) return;
    if (now() < this.pausedUntil || !this.calls.first.wouldBeAdmitted()) return this.lookLater();
    this.calls.shift().wake();
    this.lookSoon();
  }

  private lookLater(): void {
    const time = now();
    this.alarms.set(this, this.pausedUntil > time ? this.pausedUntil : time + LOOK_EVERY_MS);
  }
}
