import { duplicateOf } from '../context/late-writes.js';
import { refusalIn } from '../context/refusal.js';
import { storage, type Scope } from '../context/scope.js';
import { beginWrite } from '../context/writes.js';
import type { DeferredQueueError } from './deferred-queue.error.js';
import { jobIdFor } from './job-id.js';
import type { Producer } from './producer.js';
import { toJobData } from './stored-job.js';

/** Stores a call, as a write that no enclosing attempt may repeat. */
export function enqueue(producer: Producer, name: string, args: unknown[]): Promise<void> {
  const data = toJobData(name, args);
  const scope = storage.getStore();
  const refusal = scope && refusalIn(scope, true);
  // A timed-out attempt that is still running would store the job beside its successor.
  if (refusal && wasRepeated(scope)) throw refusal.reason;
  const write = beginWrite(scope);
  const duplicate = duplicateOf(write, scope, `job ${name}`);
  if (duplicate) throw duplicate;
  const options = { jobId: jobIdFor(name, data), removeOnComplete: true };
  return producer
    .send((queue) => queue.add(name, data, options))
    .then(
      () => {},
      (error: DeferredQueueError) => {
        if (!error.mayHaveLanded) write.retract();
        throw error;
      },
    );
}

function wasRepeated(scope: Scope | undefined): boolean {
  while (scope && (scope.operation.attempts ?? 1) <= scope.number) scope = scope.parent;
  return scope !== undefined;
}
