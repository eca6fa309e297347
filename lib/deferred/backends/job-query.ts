import { EventEmitter } from 'node:events';
import type { Queue, QueueOptions } from 'bullmq';
import type { Backend, Bullmq } from './backend.js';

type Statement = [text: string, values: unknown[]];

/** A pool that sends nothing, and answers with the statement where BullMQ expects the job's id. */
class Echo extends EventEmitter {
  connect(): void {}
  end(): void {}

  async query(...statement: Statement): Promise<{ rows: { id: Statement }[] }> {
    return { rows: [{ id: statement }] };
  }
}

/** Has BullMQ itself make the statement that adds a job, so that its arguments stay BullMQ's affair. */
export function jobQueries(
  bullmq: Bullmq,
  factory: unknown,
  schema: string,
): NonNullable<Backend['queryFor']> {
  const options = { connection: new Echo(), skipMetasUpdate: true } as unknown as QueueOptions;
  let echoing: Queue | undefined;
  return async (name, job) => {
    echoing ??= new bullmq.Queue(name, options, factory as never);
    const [text, values] = (await echoing.add(...job)).id as unknown as Statement;
    // It is one call of a function, which sets its own `search_path`. The user's session has another.
    const call = /^SELECT ([^;]+\))/m.exec(text)![1];
    return [{ call: `${bullmq.quoteSchemaName(schema)}.${call}` }, values];
  };
}
