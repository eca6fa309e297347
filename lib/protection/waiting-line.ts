import { NOT_SET, type Alarm, type Alarms } from '../time/alarms.js';
import { now } from '../time/clock.js';
import { Queue } from './queue.js';

/** Something that is used up and comes back with time. */
export interface Supply {
  /** Takes one, if there is one. */
  take(): boolean;
  /** Milliseconds until `take` can succeed, if nothing else happens. */
  dueIn(): number;
}

/** Serves waiters in order from a supply. It has one alarm, set only while somebody waits. */
export class WaitingLine implements Alarm {
  dueAt = Infinity;
  heapIndex = NOT_SET;
  private readonly waiters = new Queue<() => void>();

  constructor(
    private readonly supply: Supply,
    private readonly alarms: Alarms,
  ) {}

  get size(): number {
    return this.waiters.size;
  }

  /** Takes one now, unless that would jump the line. */
  tryTake(): boolean {
    return this.size === 0 && this.supply.take();
  }

  /** `onTaken` is called from the alarm, never at once. Returns the way to leave. */
  join(onTaken: () => void): () => void {
    const leave = this.waiters.join(onTaken);
    this.reschedule();
    return () => {
      leave();
      if (this.size === 0) this.alarms.clear(this);
    };
  }

  /** Call when the supply may be due sooner than it was. */
  reschedule(): void {
    if (this.size === 0) return;
    const dueAt = now() + this.supply.dueIn();
    if (this.heapIndex === NOT_SET || dueAt < this.dueAt) this.alarms.set(this, dueAt);
  }

  ring(): void {
    // Those who join meanwhile wait for the next ring, so that the event loop gets its turn.
    for (let left = this.size; left > 0 && this.size > 0 && this.supply.take(); left--) {
      this.waiters.shift()();
    }
    this.reschedule();
  }
}
