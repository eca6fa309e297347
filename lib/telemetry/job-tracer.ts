import type { Runtime } from '../context/runtime.js';
import { shared } from '../settings/shared.js';

/** Ties a deferred job to the call that stored it. Either module may be there without the other. */
export interface JobTracer {
  /** Names the running span, if there is one. */
  save(): string | undefined;
  /** `saved` comes from the queue, and may be anything. */
  run<T>(name: string, id: string, saved: unknown, work: () => Promise<T>): Promise<T>;
}

export const jobTracers = shared('job-tracers', () => new WeakMap<Runtime, JobTracer>());
