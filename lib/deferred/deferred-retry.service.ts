import { Inject, Injectable } from '@nestjs/common';
import type { Job, Queue } from 'bullmq';
import { readOptions } from '../settings/read-options.js';
import { numberReader, readName, type Numeric } from '../settings/readers.js';
import { Setting, type Reader } from '../settings/setting.js';
import { toDeadLetter, type DeadLetter } from './dead-letter.js';
import { DEFERRED_QUEUE, type DeferredQueue } from './deferred-queue.js';
import type { Producer } from './producer.js';

/** The jobs in the queue, across all replicas. */
export interface DeferredCounts {
  /** Due, and not yet taken by a worker. */
  waiting: number;
  /** Taken by a worker. */
  active: number;
  /** Between two attempts. */
  delayed: number;
  deadLetters: number;
}

export interface DeadLetterPage {
  /** How many of the newest to skip. Default: 0. */
  offset?: Numeric;
  /** At most 1000. Default: 50. */
  limit?: Numeric;
}

const rangeReader = (least: number, most: number): Reader<number> =>
  numberReader(
    `a whole number from ${least} to ${most}`,
    (n) => Number.isInteger(n) && n >= least && n <= most,
  );
const pageReaders = { offset: rangeReader(0, 1e9), limit: rangeReader(1, 1000) };

/** On Redis any other id could name one of the queue's own keys, such as 'wait'. */
const JOB_ID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/** Each method rejects with `DeferredQueueError` if the backend is silent for 5 s. */
@Injectable()
export class DeferredRetryService {
  private readonly producer: Producer;

  /** @internal */
  constructor(@Inject(DEFERRED_QUEUE) { producer }: DeferredQueue) {
    this.producer = producer;
  }

  /** BullMQ's own queue, for tools such as Bull Board. The module closes it. */
  get queue(): Queue {
    return this.producer.queue;
  }

  async counts(): Promise<DeferredCounts> {
    const { waiting, active, delayed, failed } = await this.send((queue) =>
      queue.getJobCounts('waiting', 'active', 'delayed', 'failed'),
    );
    return { waiting, active, delayed, deadLetters: failed };
  }

  /** Newest first. */
  async deadLetters(page: DeadLetterPage = {}): Promise<DeadLetter[]> {
    const setting = new Setting('DeferredRetryService.deadLetters');
    const { offset = 0, limit = 50 } = readOptions(page, setting, pageReaders);
    const jobs = await this.send((queue) => queue.getFailed(offset, offset + limit - 1));
    return jobs.map(toDeadLetter);
  }

  /**
   * Sends a dead letter back, with the same key, all its attempts and a new `totalTimeout`. False if
   * there is none.
   */
  retry(id: string): Promise<boolean> {
    return this.withJob('retry', id, (job) =>
      job.retry('failed').then(
        () => true,
        (error: Error) => (isNoDeadLetter(error) ? false : Promise.reject(error)),
      ),
    );
  }

  /** Deletes a dead letter or a waiting job. False if there is none, or if it is running. */
  remove(id: string): Promise<boolean> {
    return this.withJob('remove', id, async (job) => (await this.queue.remove(job.id!)) > 0);
  }

  /** Ahead of new jobs, so that a health check does not wait out a burst of them. */
  private send<T>(command: (queue: Queue) => Promise<T>): Promise<T> {
    return this.producer.send(command, 1);
  }

  private async withJob(
    action: string,
    given: string,
    act: (job: Job) => Promise<boolean>,
  ): Promise<boolean> {
    const id = readName(given, new Setting(`DeferredRetryService.${action}`, 'id')).toLowerCase();
    if (!JOB_ID.test(id)) return false;
    return this.send(async (queue) => {
      const job = await queue.getJob(id);
      return job !== undefined && act(job);
    });
  }
}

/** BullMQ's refusal to retry a job has a negative code, or in early releases only the script's name. */
function isNoDeadLetter({ code, message }: NodeJS.ErrnoException): boolean {
  return Number(code) < 0 || message.endsWith('. reprocessJob');
}
