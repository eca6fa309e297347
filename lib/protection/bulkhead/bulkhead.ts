import { NOT_SET } from '../../time/alarms.js';
import { now } from '../../time/clock.js';
import type { Entrant, Gate, GateDefinition, GateOwner, Permit, QueuePlace } from '../gate.js';
import { Queue } from '../queue.js';
import { AdaptiveLimit, type AdaptiveStatus } from './adaptive-limit.js';
import { BulkheadFullError } from './bulkhead-full.error.js';
import { isAdaptive, readBulkhead, type BulkheadSettings, type FixedSettings } from './options.js';

export interface BulkheadState {
  /** Only an adaptive bulkhead has one. */
  state?: AdaptiveStatus;
  /** Absent while it is `unlimited`. */
  maxConcurrent?: number;
  /** Slots in use. */
  running: number;
  /** Calls that wait for a slot. */
  waiting: number;
}

/** An adaptive bulkhead has no queue: in an overload, a wait would only delay the refusal. */
const NO_FIXED_LIMIT: FixedSettings = { maxConcurrent: Infinity, maxQueue: 0, maxWait: Infinity };

export const bulkhead: GateDefinition<BulkheadSettings> = {
  read: readBulkhead,
  create: (settings, dependency) => new Bulkhead(settings, dependency),
  refusal: ['bulkheadFull', 'the bulkhead is full'],
  longestWaitMs: (settings) =>
    isAdaptive(settings) || settings.maxQueue === 0 ? 0 : settings.maxWait,
  log: {
    noun: 'concurrency',
    states: {
      limited: ['warn', 'is limited: its attempts time out'],
      unlimited: ['log', 'is no longer limited by overload'],
    },
  },
};

class Bulkhead implements Gate<BulkheadSettings> {
  private settings: FixedSettings = NO_FIXED_LIMIT;
  private adaptive: AdaptiveLimit | undefined = undefined;
  private running = 0;
  /** Those that have no outcome yet. Attempts that hang for ever must not use up an adaptive limit. */
  private inFlight = 0;
  private draining = false;
  private readonly waiters = new Queue<Entrant>();
  /** Calls made within a slot go first: each newcomer before them could block one more slot. */
  private readonly nestedWaiters = new Queue<Entrant>();
  /** Slots whose attempts have made calls that are now queued, and how many each has. */
  private readonly blocked = new Map<Permit, number>();

  constructor(
    settings: BulkheadSettings,
    private readonly dependency: GateOwner,
  ) {
    this.tune(settings);
  }

  private get waiting(): number {
    return this.waiters.size + this.nestedWaiters.size;
  }

  enter(attempt: Entrant): Permit | QueuePlace | BulkheadFullError {
    // A call made within a slot goes through, or under a limit of 1 its caller could never be answered.
    const overloaded = this.adaptive !== undefined && this.adaptive.current() <= this.inFlight;
    if (overloaded && attempt.permitsAbove(this).length === 0) return this.refusal();
    const { running, waiting } = this;
    const { maxConcurrent, maxQueue } = this.settings;
    if (running < maxConcurrent && waiting === 0) return this.takeSlot(attempt);
    if (running + waiting >= maxConcurrent + maxQueue) return this.refusal();
    const nested = attempt.permitsAbove(this).length > 0;
    return this.limitWait(attempt, (nested ? this.nestedWaiters : this.waiters).join(attempt));
  }

  tune(settings: BulkheadSettings): void {
    const before = this.adaptive;
    this.settings = isAdaptive(settings) ? NO_FIXED_LIMIT : settings;
    this.adaptive = isAdaptive(settings) ? (before ?? this.createAdaptive()) : undefined;
    if (!this.adaptive) before?.lift();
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
    const maxConcurrent = this.adaptive?.current() ?? this.settings.maxConcurrent;
    const use = { running: this.running, waiting: this.waiting };
    if (maxConcurrent === Infinity) return { state: 'unlimited', ...use };
    return { ...(this.adaptive && { state: 'limited' }), maxConcurrent, ...use };
  }

  isInUse(): boolean {
    return this.running > 0;
  }

  isSpent(): boolean {
    return this.state().state === 'limited';
  }

  private createAdaptive(): AdaptiveLimit {
    return new AdaptiveLimit(
      () => this.inFlight,
      (status) => this.dependency.announce('bulkhead', status),
    );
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

  private takeSlot({ timeoutMs }: Entrant): Permit {
    // A call that began before the bulkhead was made adaptive may have no timeout.
    const timed = timeoutMs < Infinity;
    let reported = false;
    const slot: Permit = {
      report: (outcome, startedAt, fault) => {
        if (timed && outcome !== 'ignored') {
          this.adaptive?.ended(now() - startedAt, timeoutMs, fault?.timedOut === true);
        }
        reported = true;
        this.inFlight--;
      },
      release: () => {
        this.running--;
        if (!reported) this.inFlight--;
        if (this.blocked.size > 0) this.blocked.delete(slot);
        if (!this.draining) this.drain();
      },
    };
    this.running++;
    this.inFlight++;
    if (timed) this.adaptive?.started(timeoutMs);
    return slot;
  }

  /** A waiter that the breaker now refuses frees its slot at once. Recursion would overflow the stack. */
  private drain(): void {
    this.draining = true;
    while (this.waiting > 0 && this.running < this.settings.maxConcurrent) {
      const queue = this.nestedWaiters.size > 0 ? this.nestedWaiters : this.waiters;
      const attempt = queue.shift();
      attempt.resume(this.takeSlot(attempt));
    }
    this.draining = false;
  }
}
