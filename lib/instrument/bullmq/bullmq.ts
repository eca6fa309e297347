import { field, isObject } from '../../classify/field.js';
import { neverConnected } from '../../classify/unsent.js';
import { runDetached } from '../../context/detached.js';
import { storage } from '../../context/scope.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import { currentSender } from '../../wire/sender.js';
import { driver } from '../driver.js';
import type { AnyMethod, Patches } from '../patch.js';
import { sendPromised } from '../outcome.js';

type Class = { prototype: object };

/** What BullMQ has thrown on checking a job, which it does for a whole batch before it sends any. */
const invalidJobs = new WeakSet<object>();

export const bullmq = driver({
  name: 'bullmq',
  lost: 'Jobs that are added to a BullMQ queue are not seen, and may be added again.',
  files: [
    [file('classes/queue'), (patches, { Queue }) => patchQueue(patches, Queue)],
    [
      file('classes/flow-producer'),
      (patches, { FlowProducer }) => patchFlows(patches, FlowProducer),
    ],
    [file('classes/job'), (patches, { Job }) => patchChecks(patches, Job)],
    // A worker pops a marker whenever it waits, and its jobs are not the work of whoever made it.
    [file('classes/worker'), (patches, { Worker }) => detach(patches, Worker, 'run', 'getNextJob')],
    // On Redis BullMQ keeps its books by scripts. On PostgreSQL it migrates, inserts and updates.
    [
      file('postgres/postgres-connection'),
      (patches, { PostgresConnection }) => detach(patches, PostgresConnection, 'bootstrap'),
    ],
    [
      file('postgres/postgres-queue-backend'),
      (patches, { PostgresQueueBackend }) => detach(patches, PostgresQueueBackend, 'query'),
    ],
  ],
});

function file(name: string): RegExp {
  return new RegExp(`/bullmq[^/]*/dist/cjs/${name}\\.js$`);
}

function patchQueue(patches: Patches, { prototype }: Class): void {
  const target = (queue: { name: string }, job: unknown): string => `${queue.name} ${String(job)}`;
  watch(patches, prototype, 'add', target);
  watch(patches, prototype, 'addBulk', (queue, jobs) =>
    target(queue, field(field(jobs, 0), 'name')),
  );
}

function patchFlows(patches: Patches, { prototype }: Class): void {
  const target = (flow: unknown): string =>
    [field(flow, 'queueName'), field(flow, 'name')].join(' ');
  watch(patches, prototype, 'add', (_, flow) => target(flow));
  watch(patches, prototype, 'addBulk', (_, flows) => target(field(flows, 0)));
}

function watch(
  patches: Patches,
  holder: object,
  method: string,
  targetOf: (producer: { name: string }, given: unknown) => string,
): void {
  patches.wrap<AnyMethod<{ name: string }>>(holder, method, (add, producer, args) => {
    const isEmpty = Array.isArray(args[0]) && args[0].length === 0;
    const scope = isEmpty ? undefined : currentSender();
    const write =
      scope && patches.tryStep(() => admitWrite(scope, 'job', targetOf(producer, args[0])));
    if (!write) return add.apply(producer, args);
    // Detached, or the instruments would count the queue's own commands as further writes.
    return sendPromised(write, () => runDetached(() => add.apply(producer, args)), {
      error: wasNotSent,
    });
  });
}

function wasNotSent(error: unknown): boolean {
  return (isObject(error) && invalidJobs.has(error)) || neverConnected(error);
}

function patchChecks(patches: Patches, { prototype }: Class): void {
  for (const method of ['asJSON', 'validateOptions']) {
    patches.wrap<AnyMethod>(prototype, method, (check, job, args) => {
      try {
        return check.apply(job, args);
      } catch (error) {
        if (isObject(error)) invalidJobs.add(error);
        throw error;
      }
    });
  }
}

function detach(patches: Patches, { prototype }: Class, ...methods: string[]): void {
  for (const method of methods) {
    patches.wrap<AnyMethod>(prototype, method, (original, self, args) =>
      storage.getStore()
        ? runDetached(() => original.apply(self, args))
        : original.apply(self, args),
    );
  }
}
