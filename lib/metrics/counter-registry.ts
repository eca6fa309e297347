import { Counters, type MethodMetrics } from './counters.js';

/** `execute` takes its name at run time, so a caller could make up any number of them. */
const MOST_RUN_TIME_NAMES = 1000;
const OVERFLOW_NAME = '(other)';

/** An app's counters, by method name. */
export class CounterRegistry {
  private readonly counters = new Map<string, Counters>();
  private runTimeNames = 0;

  /** The name to count under, given one that was made at run time. */
  admitName(name: string): string {
    if (this.counters.has(name)) return name;
    return this.runTimeNames++ < MOST_RUN_TIME_NAMES ? name : OVERFLOW_NAME;
  }

  for(name: string): Counters {
    let counters = this.counters.get(name);
    if (!counters) this.counters.set(name, (counters = new Counters()));
    return counters;
  }

  read(name: string): MethodMetrics {
    return (this.counters.get(name) ?? new Counters()).read();
  }

  readAll(): Record<string, MethodMetrics> {
    return Object.fromEntries(Array.from(this.counters, ([name, each]) => [name, each.read()]));
  }

  reset(): void {
    for (const counters of this.counters.values()) counters.reset();
  }
}
