import { Durations, type DurationMetrics } from './durations.js';
import { STOP_REASONS, type StopReason } from './stop-reason.js';

export interface MethodMetrics {
  /** Always `successes + failures + fallbacks + inFlight`. */
  calls: number;
  attempts: number;
  /** Attempts after a call's first, hedges included. */
  retries: number;
  successes: number;
  successesAfterRetry: number;
  failures: number;
  /** Calls that their fallback answered. */
  fallbacks: number;
  inFlight: number;
  /** Why the failures and fallbacks ended without success. */
  stopped: Record<StopReason, number>;
  duration: DurationMetrics;
}

const NONE_STOPPED = Object.fromEntries(STOP_REASONS.map((reason) => [reason, 0]));

/** One method's live counts, which its calls add to. */
export class Counters {
  inFlight = 0;
  attempts!: number;
  retries!: number;
  successes!: number;
  successesAfterRetry!: number;
  failures!: number;
  fallbacks!: number;
  stopped!: Record<StopReason, number>;
  durations!: Durations;

  constructor() {
    this.reset();
  }

  /** Calls in flight stay counted, as they are yet to end. */
  reset(): void {
    this.attempts = this.retries = this.successes = this.successesAfterRetry = 0;
    this.failures = this.fallbacks = 0;
    this.stopped = { ...NONE_STOPPED } as Record<StopReason, number>;
    this.durations = new Durations();
  }

  countStop(outcome: 'failures' | 'fallbacks', reason: StopReason): void {
    this[outcome]++;
    this.stopped[reason]++;
  }

  read(): MethodMetrics {
    const { durations, stopped, ...counts } = this as Counters;
    const calls = counts.successes + counts.failures + counts.fallbacks + counts.inFlight;
    return { calls, ...counts, stopped: { ...stopped }, duration: durations.read() };
  }
}
