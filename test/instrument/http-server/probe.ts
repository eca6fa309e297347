import { Injectable } from '@nestjs/common';
import { RetryContext, RetryService } from 'nestjs-retryable';

/** What `Probe.run` finds where nothing is inherited. */
export const UNBOUND = 'attempts: 3, deadline: false, allowed: true';

/** Tells what binds a call, and leaves a raised flag and an unsafe write in its context. */
@Injectable()
export class Probe {
  constructor(private readonly retry: RetryService) {}

  async run() {
    let found = '';
    const allowed = RetryContext.current()?.retryAllowed ?? true;
    await this.retry
      .execute(
        ({ attempt, remainingMs }) => {
          found = `attempts: ${attempt}, deadline: ${remainingMs !== undefined}`;
          throw new Error('down');
        },
        { backoff: 0 },
      )
      .catch(() => {});
    await this.retry.execute(() => 'written', { idempotent: false });
    return `${found}, allowed: ${allowed}`;
  }
}
