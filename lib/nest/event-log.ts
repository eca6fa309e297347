import { Logger } from '@nestjs/common';
import type { Runtime } from '../engine/runtime.js';
import type { SafetyRule } from '../metrics/events.js';

const ADVICE: Record<SafetyRule, string> = {
  unsafeWrite:
    'it may already have written. To allow it, send RetryContext.current().idempotencyKey as the Idempotency-Key header, or set idempotent: true.',
  spentStream:
    'a stream argument has been read, or a response argument has sent its headers. To allow it, open the stream inside the method.',
  transactionConflict:
    "the error aborted a database transaction. To allow it, set retryAt: 'here' on the method that owns the transaction, or name isTransactionConflict in retryOn.",
};

export function logEvents(runtime: Runtime): void {
  const logger = new Logger('Retryable');
  const said = new Set<string>();
  runtime.events.listen((event) => {
    if (event.type !== 'stopped' || !event.withheldBy) return;
    const line = `${event.method} was not retried: ${ADVICE[event.withheldBy]}`;
    if (!said.has(line)) logger.warn(line);
    said.add(line);
  });
}
