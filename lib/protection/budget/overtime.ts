import { NOT_SET, type Alarm, type Alarms } from '../../time/alarms.js';
import { now } from '../../time/clock.js';
import { Queue } from '../queue.js';
import type { Allowance } from './allowance.js';

/** How long a retry may wait for the budget beyond its own `maxWaitMs`. */
export const LONGEST_OVERTIME_MS = 5_000;

/**
 * Decides when a retry that waits for the budget gives up. Only answers tell a blip from an outage,
 * and they can be slow, so it stays past `maxWaitMs` while retries that were paid are still out.
 */
export class Overtime {
  private unanswered = 0;
  /** Slow failures overlap, so in an outage some retry is always out. This many end the overtime. */
  private failuresLeft: number | undefined = undefined;
  private readonly inOvertime = new Queue<() => void>();

  constructor(
    private readonly allowance: Allowance,
    private readonly alarms: Alarms,
  ) {}

  /** Whether a retry that waits may yet be paid soon. */
  isWorthWaiting(): boolean {
    return this.unanswered > 0 || this.allowance.balance() > 0;
  }

  notePaid(): void {
    this.unanswered++;
  }

  /** Failures come back sooner than successes, so those of the retries that it earns are counted afresh. */
  noteAnswer(): void {
    this.failuresLeft = undefined;
  }

  /** A retry has ended, or will never start. */
  noteEnded(failed: boolean): void {
    const counts = failed && this.inOvertime.size > 0;
    if (counts) this.failuresLeft = (this.failuresLeft ?? this.unanswered) - 1;
    if (this.unanswered > 0) this.unanswered--;
    if (counts && this.failuresLeft! <= 0) this.forgetUnanswered();
    else this.endIfHopeless();
  }

  /** Calls `giveUp` when it is time, never at once. Returns the way to stop watching. */
  watch(maxWaitMs: number, giveUp: () => void): () => void {
    let leaveOvertime: (() => void) | undefined;
    const stayOn = (): void => {
      if (this.inOvertime.size === 0) this.failuresLeft = this.unanswered;
      leaveOvertime = this.inOvertime.join(giveUp);
      this.alarms.set(alarm, now() + LONGEST_OVERTIME_MS);
    };
    const ring = (): void => {
      if (leaveOvertime) this.forgetUnanswered();
      else if (this.isWorthWaiting()) return stayOn();
      giveUp();
    };
    const alarm: Alarm = { dueAt: Infinity, heapIndex: NOT_SET, ring };
    if (maxWaitMs > 0) this.alarms.set(alarm, now() + maxWaitMs);
    else stayOn();
    return () => {
      this.alarms.clear(alarm);
      leaveOvertime?.();
    };
  }

  /** Retries that hang must not hold up the calls of every later outage. */
  private forgetUnanswered(): void {
    this.unanswered = 0;
    this.endIfHopeless();
  }

  private endIfHopeless(): void {
    if (this.inOvertime.size === 0 || this.isWorthWaiting()) return;
    // Not at once: the caller of `record` or `refund` is in the middle of ending its own attempt.
    void Promise.resolve().then(() => {
      while (this.inOvertime.size > 0 && !this.isWorthWaiting()) this.inOvertime.shift()();
    });
  }
}
