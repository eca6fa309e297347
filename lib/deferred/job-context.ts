import type { Job } from 'bullmq';
import type { Runtime } from '../context/runtime.js';
import type { Method } from '../engine/call.js';
import { RetryConfigError } from '../settings/setting.js';
import { refusePromise } from '../settings/user-function.js';
import { jobTracers } from '../telemetry/job-tracer.js';
import type { JobContext } from './deferred-retry.options.js';
import { contextOf, hasContext, withContext, type JobData } from './stored-job.js';

/** Adds what the caller's async context holds for the job. */
export function saveContext(
  data: JobData,
  name: string,
  runtime: Runtime,
  context: JobContext | undefined,
): JobData {
  const trace = jobTracers.get(runtime)?.save();
  const saved: unknown = refusePromise(context?.save(), `${name}: context.save()`);
  return withContext(trace ? { ...data, trace } : data, name, saved);
}

/** Gives the function that has a method run in the job's context. Throws if that is damaged. */
export function contextRestorer(
  job: Job<JobData>,
  runtime: Runtime,
  context: JobContext | undefined,
): (method: Method) => Method {
  const data = hasContext(job) ? contextOf(job) : undefined;
  const tracer = jobTracers.get(runtime);
  if (data === undefined && !tracer) return (method) => method;
  return (method) =>
    function (...args) {
      const work = async (): Promise<unknown> => method.apply(this, args);
      const restored = data === undefined ? work : () => restore(context!, data, work);
      return tracer ? tracer.run(job.name, job.id!, job.data.trace, restored) : restored();
    };
}

/**
 * The attempt lasts as long as the method and has its outcome, also if `restore` drops the promise or
 * fails first. Else a job could pass for done, or run beside its next attempt.
 */
async function restore<T>(context: JobContext, data: unknown, work: () => Promise<T>): Promise<T> {
  let running: Promise<T> | undefined;
  let tooLate = false;
  const run = (): Promise<void> => {
    // The attempt has failed, and a callback of `setTimeout` has nobody to tell of a rejection.
    if (tooLate) return Promise.resolve();
    running = work();
    const done = running.then(() => {});
    done.catch(() => {});
    return done;
  };
  try {
    await context.restore(data, run);
  } finally {
    tooLate = true;
    await running?.catch(() => {});
  }
  if (running) return running;
  throw new RetryConfigError(
    'DeferredRetryModule: context.restore did not call run. Return run().',
  );
}
