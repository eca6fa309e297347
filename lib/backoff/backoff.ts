import type { Duration, Numeric } from '../settings/readers.js';

/** `'equal'` waits between half and all of the computed time, `'full'` between none and all. */
export type Jitter = 'none' | 'equal' | 'full';

export interface BackoffTuning {
  /** The longest wait. */
  max?: Duration;
  /** By how much each wait exceeds the one before. */
  factor?: Numeric;
  jitter?: Jitter;
}

/** A way to wait, as written. It is checked with its policy, so that an error can name the method. */
export interface Backoff {
  readonly strategy: 'fixed' | 'linear' | 'exponential' | 'random' | 'decorrelated';
  readonly base: Duration;
  readonly tuning: BackoffTuning;
}

/** Gives the wait after the attempt numbered `failedAttempt`, which counts from 1. */
export type BackoffFunction = {
  // A method's parameters are bivariant, which lets users annotate the error.
  wait(failedAttempt: number, error: unknown): Duration;
}['wait'];

export const Backoff = {
  /** No wait. */
  immediate(): Backoff {
    return Backoff.fixed(0);
  },

  /** d, d, d. Exact unless `jitter` is given. */
  fixed(wait: Duration, tuning: Pick<BackoffTuning, 'jitter'> = {}): Backoff {
    return { strategy: 'fixed', base: wait, tuning };
  },

  /** d, 2d, 3d. Exact and without a cap, unless `jitter` or `max` is given. */
  linear(step: Duration, tuning: Omit<BackoffTuning, 'factor'> = {}): Backoff {
    return { strategy: 'linear', base: step, tuning };
  },

  /** d, 2d, 4d. By default with equal jitter, and capped at 30 s or 32d, whichever is more. */
  exponential(first: Duration, tuning: BackoffTuning = {}): Backoff {
    return { strategy: 'exponential', base: first, tuning };
  },

  /** Anywhere from `min` to `max`. */
  random(min: Duration, max: Duration): Backoff {
    return { strategy: 'random', base: min, tuning: { max } };
  },

  /** Anywhere from d to `factor` (3) times the wait before. Capped like `exponential`. */
  decorrelated(least: Duration, tuning: Omit<BackoffTuning, 'jitter'> = {}): Backoff {
    return { strategy: 'decorrelated', base: least, tuning };
  },
};
