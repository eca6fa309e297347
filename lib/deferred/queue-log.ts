import { Logger } from '@nestjs/common';
import { LRUCache } from 'lru-cache';

const QUIET_FOR_MS = 60_000;

/** A fault repeats for every job and every try to connect, so each is said once a minute. */
export class QueueLog {
  private readonly logger = new Logger('Deferred');
  private readonly said = new LRUCache<string, true>({ max: 100, ttl: QUIET_FOR_MS });

  constructor(private readonly queue: string) {}

  leftAlone(jobId: string, why: string): void {
    this.warn(why, `Job ${jobId} is left for another worker: ${why}.`);
  }

  readonly backendFault = ({ code, message }: NodeJS.ErrnoException): void =>
    this.warn(code ?? message, `The backend reports: ${message || code}`);

  private warn(kind: string, line: string): void {
    if (this.said.has(kind)) return;
    this.said.set(kind, true);
    this.logger.warn(`Queue '${this.queue}': ${line}`);
  }
}
