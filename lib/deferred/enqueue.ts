import { runDetached } from '../context/detached.js';
import { jobIdFor } from '../context/keys/derived-keys.js';
import { storage } from '../context/scope.js';
import { admitWrite } from '../context/writes/late-writes.js';
import type { DeferredQueueError } from './deferred-queue.error.js';
import type { Producer } from './producer.js';
import { toJobData } from './stored-job.js';

/** Stores a call, as a write that no enclosing attempt may repeat. */
export function enqueue(producer: Producer, name: string, args: unknown[]): Promise<void> {
  const data = toJobData(name, args);
  const scope = storage.getStore();
  const write = admitWrite(scope, 'job', name);
  if ('reason' in write) throw write.reason;
  const options = { jobId: jobIdFor(scope, name, data.args), removeOnComplete: true };
  // Detached, or the instruments would count the queue's own commands as further writes.
  return runDetached(() => producer.send((queue) => queue.add(name, data, options))).then(
    () => write.done(),
    (error: DeferredQueueError) => {
      if (error.mayHaveLanded) write.failed(error);
      else write.hadNoEffect(error);
      throw error;
    },
  );
}
