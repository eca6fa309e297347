import type { RetryMetricsService } from 'nestjs-retryable';
import { NAME } from '../support/entry-points.js';
import { sleep } from '../support/fake-time.js';

export const stateOf = (metrics: RetryMetricsService, dependency = NAME) =>
  metrics.snapshot().dependencies[dependency];

/** A live list of the states that breakers or budgets have announced. */
export function changesOf(metrics: RetryMetricsService, type: 'breaker' | 'budget' | 'pause') {
  const states: string[] = [];
  metrics.events$.subscribe((event) => {
    if (event.type === type) states.push(event.state);
  });
  return states;
}

export const repeat = <T>(count: number, make: (n: number) => T) =>
  Array.from({ length: count }, (_, n) => make(n));

/** Work whose nth run takes the nth of `durations`, or the last. Notes when each run began. */
export function taking(...durations: number[]) {
  const times: number[] = [];
  const work = async () => {
    const run = times.push(performance.now());
    await sleep(durations[run - 1] ?? durations.at(-1));
    return run;
  };
  return Object.assign(work, { times });
}
