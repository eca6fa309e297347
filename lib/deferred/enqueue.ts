import type { Delivery } from '../context/delivery.js';
import { runDetached } from '../context/detached.js';
import { jobIdFor } from '../context/keys/derived-keys.js';
import { activeScope, storage, type Scope } from '../context/scope.js';
import { sentAs } from '../context/writes/joined-writes.js';
import { admitWrite } from '../context/writes/late-writes.js';
import type { WatchedWrite } from '../context/writes/watched-write.js';
import { RetryConfigError } from '../settings/setting.js';
import type { JoinedTransaction } from '../transaction/joined-transaction.js';
import type { NewJob } from './backends/backend.js';
import type { DeferredQueueError } from './deferred-queue.error.js';
import type { Producer } from './producer.js';
import type { JobData } from './stored-job.js';

const ADD_AGAIN_AFTER_MS = 1000;

/** Stores a call, as a write that no enclosing attempt may repeat. */
export function enqueue(
  producer: Producer,
  name: string,
  data: JobData,
  transaction: JoinedTransaction | undefined,
): Promise<void> {
  const scope = storage.getStore();
  const begin = (): [WatchedWrite, NewJob] => {
    const write = admitWrite(scope, 'job', name);
    if ('reason' in write) throw write.reason;
    const jobId = jobIdFor(scope, name, data.args + (data.context ?? ''));
    return [write, [name, data, { jobId, removeOnComplete: true }]];
  };
  if (transaction) return transaction.hold(() => addIn(transaction, producer, ...begin()));
  const [write, job] = begin();
  // Detached, or the instruments would count the queue's own commands as further writes.
  const add = (landed: boolean): Promise<void> =>
    runDetached(() => producer.send((queue) => queue.add(...job))).then(
      () => write.done(),
      async (error: DeferredQueueError) => {
        const mayHaveLanded = landed || error.mayHaveLanded;
        const delivery = eventThatWaitsIn(scope);
        // The same id again, so the queue drops it if the first has landed.
        if (await delivery?.pause(ADD_AGAIN_AFTER_MS)) return add(mayHaveLanded);
        // A job is at least once, so a message that may not have become one must come again.
        if (mayHaveLanded && !delivery?.isLeaving) write.failed(error);
        else write.hadNoEffect(error);
        throw error;
      },
    );
  return add(false);
}

/** An event has no caller to tell that the queue is down, so it is held back until that is up. */
function eventThatWaitsIn(scope: Scope | undefined): Delivery | undefined {
  const active = activeScope(scope);
  const delivery = active?.bounds.delivery;
  return delivery?.isEvent && active!.deadline === Infinity && !active!.aborted
    ? delivery
    : undefined;
}

async function addIn(
  transaction: JoinedTransaction,
  producer: Producer,
  write: WatchedWrite,
  job: NewJob,
): Promise<void> {
  let sent: string | undefined;
  try {
    const [query, values] = await runDetached(() => producer.queryFor(job));
    await transaction.run(producer.database, query, values, (sql) =>
      sentAs.set((sent = sql), write),
    );
    write.done();
  } catch (error) {
    if (sent === undefined || error instanceof RetryConfigError) write.hadNoEffect(error);
    else write.failed(error);
    throw error;
  } finally {
    if (sent !== undefined) sentAs.delete(sent);
  }
}
