import { AsyncResource } from 'node:async_hooks';
import { nextTick } from 'node:process';
import { now } from './clock.js';

// A timer of its own would cost a call more than all the rest of its work, so every time limit and
// wait of an app shares one timer, set for the earliest of them.

/** Node fires a timer of any longer delay at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** The timer serves every caller, so it must not carry the async context of the one that set it. */
const nobody = new AsyncResource('RetryableAlarms');

export const NOT_SET = -1;
const ABOUT_TO_RING = -2;

export interface Alarm {
  dueAt: number;
  /** The queue's bookkeeping. Starts as `NOT_SET`. */
  heapIndex: number;
  /** Must not throw. Runs outside any caller's async context. */
  ring(): void;
}

export class Alarms {
  /** A binary heap, earliest first. */
  private readonly heap: Alarm[] = [];
  private stopTimer: (() => void) | undefined = undefined;
  private timerDueAt = Infinity;
  private timerSource: typeof setTimeout | undefined = undefined;
  private sweepPlanned = false;

  /** Sets or moves an alarm. One that is due at `Infinity` is listed but never rings. */
  set(alarm: Alarm, dueAt: number): void {
    this.clear(alarm);
    alarm.dueAt = dueAt;
    this.place(alarm, this.heap.length);
    // A test can swap the timers, or clear all fake ones, and then ours would never fire.
    const reliable = this.timerSource === setTimeout && !('clock' in setTimeout);
    if (dueAt < this.timerDueAt || !reliable) this.restartTimer();
  }

  clear(alarm: Alarm): void {
    const { heapIndex } = alarm;
    alarm.heapIndex = NOT_SET;
    if (heapIndex < 0) return;
    const last = this.heap.pop()!;
    if (last !== alarm) this.place(last, heapIndex);
    else if (heapIndex === 0 && !this.sweepPlanned) this.planSweep();
  }

  list(): Alarm[] {
    return [...this.heap];
  }

  private place(alarm: Alarm, hole: number): void {
    const { heap } = this;
    const moveToHole = (from: number): number => {
      (heap[hole] = heap[from]).heapIndex = hole;
      return from;
    };
    while (hole > 0 && heap[(hole - 1) >> 1].dueAt > alarm.dueAt) {
      hole = moveToHole((hole - 1) >> 1);
    }
    for (let child = 2 * hole + 1; child < heap.length; child = 2 * hole + 1) {
      if (child + 1 < heap.length && heap[child + 1].dueAt < heap[child].dueAt) child++;
      if (heap[child].dueAt >= alarm.dueAt) break;
      hole = moveToHole(child);
    }
    (heap[hole] = alarm).heapIndex = hole;
  }

  private restartTimer(): void {
    this.stopTimer?.();
    this.stopTimer = undefined;
    this.timerSource = setTimeout;
    this.timerDueAt = this.heap[0]?.dueAt ?? Infinity;
    if (this.timerDueAt === Infinity) return;
    const time = now();
    this.timerDueAt = Math.min(this.timerDueAt, time + LONGEST_TIMER_MS - 1);
    const delay = Math.max(0, Math.ceil(this.timerDueAt - time));
    const timer = nobody.runInAsyncScope(() => setTimeout(() => this.ringDue(), delay));
    this.stopTimer = clearTimeout.bind(undefined, timer);
  }

  private ringDue(): void {
    // A timer may fire just before the clock agrees.
    const time = Math.max(now(), this.timerDueAt);
    const due: Alarm[] = [];
    while (this.heap.length > 0 && this.heap[0].dueAt <= time) {
      const alarm = this.heap[0];
      this.clear(alarm);
      alarm.heapIndex = ABOUT_TO_RING;
      due.push(alarm);
    }
    this.restartTimer();
    for (const alarm of due) {
      if (alarm.heapIndex !== ABOUT_TO_RING) continue;
      alarm.heapIndex = NOT_SET;
      alarm.ring();
    }
  }

  /** Drops the idle timer once the pending promises have run, as they often need it again. */
  private planSweep(): void {
    this.sweepPlanned = true;
    const sweep = (): void => {
      this.sweepPlanned = false;
      if (this.heap.length === 0) this.restartTimer();
    };
    void Promise.resolve().then(() => nextTick(sweep));
  }
}
