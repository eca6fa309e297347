import { NOT_SET, type Alarm, type Alarms } from '../time/alarms.js';
import { now } from '../time/clock.js';
import { Queue } from './queue.js';

/** How long a retry may wait for the budget after its patience has ended. */
export const LONGEST_OVERTIME_MS = 5_000;

/**
 * Decides when a retry that waits for the budget gives up. Only answers tell a blip from an outage,
 * and they can be slow, so it stays beyond its patience while retries that were paid are still out.
 */
export class Verdict {
  private unanswered = 0;
  /** Slow failures overlap, so in an outage some retry is always out. This many end the overtime. */
  private failuresLeft = 0;
  private readonly inOvertime = new Queue<() => void>();

  constructor(
    private readonly alarms: Alarms,
    private readonly canPay: () => boolean,
  ) {}

  isPending(): boolean {
    return this.unanswered > 0 || this.canPay();
  }

  notePaid(): void {
    this.unanswered++;
  }

  /** A retry has ended, or will never start. */
  noteEnded(failed: boolean): void {
    if (this.unanswered > 0) this.unanswered--;
    if (failed && this.inOvertime.size > 0 && --this.failuresLeft <= 0) this.writeOff();
    else this.review();
  }

  /** Calls `giveUp` when it is time, never at once. Returns the way to stop watching. */
  watch(patienceMs: number, giveUp: () => void): () => void {
    let leaveOvertime: (() => void) | undefined;
    const stayOn = (): void => {
      if (this.inOvertime.size === 0) this.failuresLeft = this.unanswered;
      leaveOvertime = this.inOvertime.join(giveUp);
      this.alarms.set(alarm, now() + LONGEST_OVERTIME_MS);
    };
    const ring = (): void => {
      if (leaveOvertime) this.writeOff();
      else if (this.isPending()) return stayOn();
      giveUp();
    };
    const alarm: Alarm = { dueAt: Infinity, slot: NOT_SET, ring };
    if (patienceMs > 0) this.alarms.set(alarm, now() + patienceMs);
    else stayOn();
    return () => {
      this.alarms.clear(alarm);
      leaveOvertime?.();
    };
  }

  /** Retries that hang must not hold up the calls of every later outage. */
  private writeOff(): void {
    this.unanswered = 0;
    this.review();
  }

  private review(): void {
    if (this.inOvertime.size === 0 || this.isPending()) return;
    // Later, as the call that brought the news is in the middle of a step.
    void Promise.resolve().then(() => {
      while (this.inOvertime.size > 0 && !this.isPending()) this.inOvertime.shift()();
    });
  }
}
