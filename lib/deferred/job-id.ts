import { createHash, randomUUID } from 'node:crypto';
import type { Operation } from '../context/operation.js';
import { storage } from '../context/scope.js';
import type { JobData } from './stored-job.js';

/** How often each running job has made each call. */
const callsByJob = new WeakMap<Operation, Map<string, number>>();

/**
 * A job can run again after it has stored another, so that one's id follows from its own. The queue
 * then drops the repeat or, if the first has finished, runs it under the same key.
 */
export function jobIdFor(name: string, { args }: JobData): string {
  const job = runningJob();
  if (!job) return randomUUID();
  const calls = callsByJob.get(job) ?? new Map<string, number>();
  const call = uuidOf(JSON.stringify([job.idempotencyKey, name, args]));
  const nth = (calls.get(call) ?? 0) + 1;
  callsByJob.set(job, calls.set(call, nth));
  return uuidOf(`${call} ${nth}`);
}

function runningJob(): Operation | undefined {
  for (let scope = storage.getStore(); scope; scope = scope.parent) {
    const { operation } = scope;
    if (operation.durable && !operation.finished) return operation;
  }
  return undefined;
}

/** Version 8, which is for UUIDs made in a way of one's own. */
function uuidOf(text: string): string {
  const hex = createHash('sha256').update(text).digest('hex');
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}
