import { Logger } from '@nestjs/common';
import { now } from '../time/clock.js';

const QUIET_MS = 60_000;

/** A fault that strikes every request is logged once a minute. */
export class FaultLog {
  private readonly logger = new Logger('Idempotency');
  private readonly loggedAt = new Map<string, number>();

  /** `fault` must be one of a bounded set of texts; what varies goes in `detail`. */
  report(fault: string, detail?: unknown): void {
    const time = now();
    if (time - (this.loggedAt.get(fault) ?? -Infinity) < QUIET_MS) return;
    this.loggedAt.set(fault, time);
    this.logger.error(detail === undefined ? fault : `${fault}: ${describe(detail)}`);
  }
}

function describe(detail: unknown): string {
  // A refused connection to a host with two addresses has a code and no message.
  const { message, code } = Object(detail) as { message?: string; code?: string };
  return message || code || String(detail);
}
