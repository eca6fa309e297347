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

export class Durations {
  private count = 0;
  private sumMs = 0;
  private maxMs = 0;
  private readonly counts = DURATION_BOUNDS.map(() => 0);

  record(ms: number): void {
    this.count++;
    this.sumMs += ms;
    if (ms > this.maxMs) this.maxMs = ms;
    const bucket = DURATION_BOUNDS.findIndex((bound) => ms <= bound);
    if (bucket >= 0) this.counts[bucket]++;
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
