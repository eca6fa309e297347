import type { Jitter } from './backoff.js';

/** A checked backoff. All times are milliseconds. */
export interface Schedule {
  /** For people: `linear(3000 ms)`. */
  readonly label: string;
  /** Throws if a user's function does, or gives no duration. */
  wait(failedAttempt: number, error: unknown, previousWait: number | undefined): number;
  /** The most that `wait` can give, if that is known. */
  longest(failedAttempt: number): number | undefined;
}

const CERTAIN_SHARE: Record<Jitter, number> = { none: 1, equal: 0.5, full: 0 };

export function between(least: number, most: number): number {
  return Math.min(most, least + Math.round(Math.random() * (most - least)));
}

export function jittered(
  label: string,
  jitter: Jitter,
  longest: (failedAttempt: number) => number,
): Schedule {
  return {
    label,
    longest,
    wait(failedAttempt) {
      const most = longest(failedAttempt);
      return between(most * CERTAIN_SHARE[jitter], most);
    },
  };
}

/** `base * factor ** steps`, at most `max`. */
export function grown(base: number, factor: number, steps: number, max: number): number {
  return base === 0 ? 0 : Math.min(max, base * factor ** steps);
}

const WAITS_ADDED_ONE_BY_ONE = 1000;

/** The longest that the waits after attempts `from` to `to` can take together, if that is known. */
export function longestTotal(schedule: Schedule, from: number, to: number): number | undefined {
  const last = Math.min(to, from + WAITS_ADDED_ONE_BY_ONE);
  // No schedule's longest wait ever shrinks, so the final one bounds those that are not added.
  const final = schedule.longest(to);
  if (final === undefined) return undefined;
  let total = to > last && final > 0 ? (to - last) * final : 0;
  for (let attempt = from; attempt <= last; attempt++) total += schedule.longest(attempt)!;
  return total;
}
