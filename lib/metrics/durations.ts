import { now } from '../time/clock.js';

/** Upper bounds in milliseconds. */
export const DURATION_BOUNDS = [
  1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000,
] as const;

/** How long finished calls took, waits included. */
export interface DurationMetrics {
  count: number;
  sumMs: number;
  maxMs: number;
  /** How many calls took at most each number of milliseconds. */
  buckets: { upToMs: number; count: number }[];
}

// Two readings of the clock cost as much as the rest of a call. That matters only to a method that
// answers from memory, so such a method is timed by sample until a sample is slow.
const INSTANT_MS = 0.05;
const INSTANT_CALLS_BEFORE_SAMPLING = 1000;
const SAMPLE_ONE_IN = 32;

export class Durations {
  private count = 0;
  private sumMs = 0;
  private maxMs = 0;
  private readonly counts = DURATION_BOUNDS.map(() => 0);
  private instantInARow = 0;
  private unsampled = 0;

  /** For how many calls the one that starts now stands; 0 if it need not be timed. */
  weigh(): number {
    const weight = ++this.unsampled;
    if (weight < SAMPLE_ONE_IN && this.instantInARow === INSTANT_CALLS_BEFORE_SAMPLING) return 0;
    this.unsampled = 0;
    return weight;
  }

  /** A call has ended. */
  record(startedAt: number, weight: number): void {
    const ms = now() - startedAt;
    this.count += weight;
    this.sumMs += ms * weight;
    if (ms > this.maxMs) this.maxMs = ms;
    const bucket = DURATION_BOUNDS.findIndex((bound) => ms <= bound);
    if (bucket >= 0) this.counts[bucket] += weight;
    this.instantInARow =
      ms < INSTANT_MS ? Math.min(this.instantInARow + 1, INSTANT_CALLS_BEFORE_SAMPLING) : 0;
  }

  read(): DurationMetrics {
    let count = 0;
    const buckets = DURATION_BOUNDS.map((upToMs, i) => ({
      upToMs,
      count: (count += this.counts[i]),
    }));
    return { count: this.count, sumMs: this.sumMs, maxMs: this.maxMs, buckets };
  }
}
