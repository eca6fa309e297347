import { NOT_SET } from '../../time/alarms.js';
import { now } from '../../time/clock.js';
import type { Entrant, Gate, GateDefinition, GateOwner, Permit, QueuePlace } from '../gate.js';
import { Queue } from '../queue.js';
import { BulkheadFullError } from './bulkhead-full.error.js';
import { readBulkhead, type BulkheadSettings } from './options.js';

export interface BulkheadState {
  maxConcurrent: number;
  /** Slots in use. */
  running: number;
  /** Calls that wait for a slot. */
  waiting: number;
}

export const bulkhead: GateDefinition<BulkheadSettings> = {
  read: readBulkhead,
  create: (settings, dependency) => new Bulkhead(settings, dependency),
  refusal: ['bulkheadFull', 'the bulkhead is full'],
  longestWaitMs: ({ maxQueue, maxWait }) => (maxQueue > 0 ? maxWait : 0),
};

class Bulkhead implements Gate<BulkheadSettings> {
  private running = 0;
  private draining = false;
  private readonly waiters = new Queue<Entrant>();
  /** Calls made within a slot go first: each newcomer before them could block one more slot. */
  private readonly nestedWaiters = new Queue<Entrant>();
  /** Slots whose attempts have made calls that are now queued, and how many each has. */
  private readonly blocked = new Map<Permit, number>();

  constructor(
    private settings: BulkheadSettings,
    private readonly dependency: GateOwner,
  ) {}

  private get waiting(): number {
    return this.waiters.size + this.nestedWaiters.size;
  }

  enter(attempt: Entrant): Permit | QueuePlace | BulkheadFullError {
    const { running, waiting } = this;
    const { maxConcurrent, maxQueue } = this.settings;
    if (running < maxConcurrent && waiting === 0) return this.takeSlot();
    if (running + waiting >= maxConcurrent + maxQueue) return this.refusal();
    const nested = attempt.permitsAbove(this).length > 0;
    return this.limitWait(attempt, (nested ? this.nestedWaiters : this.waiters).join(attempt));
  }

  tune(settings: BulkheadSettings): void {
    this.settings = settings;
    if (!this.draining) this.drain();
  }

  /** Prevents a deadlock: if every slot waited for a call that needs a slot, none would come free. */
  onQueued(attempt: Entrant): QueuePlace | BulkheadFullError | undefined {
    const { blocked } = this;
    const slots = attempt.permitsAbove(this);
    if (slots.length === 0) return undefined;
    const newlyBlocked = slots.filter((slot) => !blocked.has(slot)).length;
    if (blocked.size + newlyBlocked >= this.settings.maxConcurrent) return this.refusal();
    const count = (change: number): void => {
      for (const slot of slots) {
        const calls = (blocked.get(slot) ?? 0) + change;
        if (calls > 0) blocked.set(slot, calls);
        else blocked.delete(slot);
      }
    };
    count(1);
    return { leave: () => count(-1) };
  }

  state(): BulkheadState {
    const { maxConcurrent } = this.settings;
    return { maxConcurrent, running: this.running, waiting: this.waiting };
  }

  isInUse(): boolean {
    return this.running > 0;
  }

  private limitWait(attempt: Entrant, leaveQueue: () => void): QueuePlace {
    const { maxWait } = this.settings;
    if (maxWait === Infinity) return { leave: leaveQueue };
    const { alarms } = this.dependency;
    const alarm = {
      dueAt: Infinity,
      heapIndex: NOT_SET,
      ring: () => attempt.resume(this.refusal()),
    };
    alarms.set(alarm, now() + maxWait);
    const leave = (): void => {
      alarms.clear(alarm);
      leaveQueue();
    };
    return { leave };
  }

  private refusal(): BulkheadFullError {
    return new BulkheadFullError(this.dependency.name);
  }

  private takeSlot(): Permit {
    const release = (): void => {
      this.running--;
      if (this.blocked.size > 0) this.blocked.delete(slot);
      if (!this.draining) this.drain();
    };
    const slot = { release };
    this.running++;
    return slot;
  }

  /** A waiter that the breaker now refuses frees its slot at once. Recursion would overflow the stack. */
  private drain(): void {
    this.draining = true;
    while (this.waiting > 0 && this.running < this.settings.maxConcurrent) {
      const queue = this.nestedWaiters.size > 0 ? this.nestedWaiters : this.waiters;
      queue.shift().resume(this.takeSlot());
    }
    this.draining = false;
  }
}
