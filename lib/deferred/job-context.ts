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
  return withContext(trace ? { ...data, trace } : data, name, refusePromise(context?.save()));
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
      const work = async (): Promise<void> => {
        await method.apply(this, args);
      };
      const restored = data === undefined ? work : () => restore(context!, data, work);
      return tracer ? tracer.run(job.name, job.id!, job.data.trace, restored) : restored();
    };
}

/** A job must not pass for done because `restore` has dropped its promise. */
async function restore(
  context: JobContext,
  data: unknown,
  work: () => Promise<void>,
): Promise<void> {
  let running: Promise<void> | undefined;
  await context.restore(data, () => {
    running = work();
    running.catch(() => {});
    return running;
  });
  if (running) return running;
  throw new RetryConfigError(
    'DeferredRetryModule: context.restore did not call run. Return run().',
  );
}
