import type { BulkheadSettings } from './options.js';
import { Queue } from './queue.js';

export interface BulkheadState {
  maxConcurrent: number;
  /** Slots in use. */
  running: number;
  /** Calls that wait for a slot. */
  waiting: number;
}

export class Bulkhead {
  private running = 0;
  private handingOn = false;
  private readonly waiters = new Queue<() => void>();
  /** Calls made within a holder go first: each newcomer before them would stall one more slot. */
  private readonly nestedWaiters = new Queue<() => void>();
  /** Holders of a slot, and how many calls made within each are waiting. */
  private readonly stalled = new Map<object, number>();

  constructor(private readonly settings: BulkheadSettings) {}

  private get waiting(): number {
    return this.waiters.size + this.nestedWaiters.size;
  }

  tryEnter(): boolean {
    if (this.running >= this.settings.maxConcurrent || this.waiting > 0) return false;
    this.running++;
    return true;
  }

  /** Returns the way to stop waiting, or undefined when the queue is full. */
  wait(onEntered: () => void, nested: boolean): (() => void) | undefined {
    const { maxConcurrent, maxQueue } = this.settings;
    if (this.running + this.waiting >= maxConcurrent + maxQueue) return undefined;
    return (nested ? this.nestedWaiters : this.waiters).join(onEntered);
  }

  /**
   * Notes that `holders` wait for a call which needs a slot of its own, and returns the way to undo
   * that. Undefined if it would stall every slot, as then none would ever come free.
   */
  stall(holders: object[]): (() => void) | undefined {
    const { stalled } = this;
    const newlyStalled = holders.filter((holder) => !stalled.has(holder)).length;
    if (stalled.size + newlyStalled >= this.settings.maxConcurrent) return undefined;
    for (const holder of holders) stalled.set(holder, (stalled.get(holder) ?? 0) + 1);
    return () => {
      for (const holder of holders) {
        const left = (stalled.get(holder) ?? 0) - 1;
        if (left > 0) stalled.set(holder, left);
        else stalled.delete(holder);
      }
    };
  }

  exit(holder: object): void {
    this.running--;
    if (this.stalled.size > 0) this.stalled.delete(holder);
    if (this.waiting > 0 && !this.handingOn) this.handOn();
  }

  state(): BulkheadState {
    const { maxConcurrent } = this.settings;
    return { maxConcurrent, running: this.running, waiting: this.waiting };
  }

  /** A loop, since a waiter may exit before it returns and a long queue would overflow the stack. */
  private handOn(): void {
    this.handingOn = true;
    try {
      while (this.waiting > 0 && this.running < this.settings.maxConcurrent) {
        this.running++;
        (this.nestedWaiters.size > 0 ? this.nestedWaiters : this.waiters).shift()();
      }
    } finally {
      this.handingOn = false;
    }
  }
}
