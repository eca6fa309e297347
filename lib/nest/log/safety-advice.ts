import type { Logger } from '@nestjs/common';
import type { SafetyRule } from '../../metrics/events.js';

const ADVICE: Record<SafetyRule, string> = {
  unsafeWrite:
    'it may already have written. To allow it, send RetryContext.current().idempotencyKey as the Idempotency-Key header, or set idempotent: true.',
  spentStream:
    'a stream that it was given or has sent has been read, or a response argument has sent its headers. To allow it, open the stream inside the method.',
  transactionConflict:
    "the error aborted a database transaction. To allow it, set retryAt: 'here' on the method that owns the transaction, or name isTransactionConflict in retryOn.",
};

const MOST_LINES = 3;

/** Says once per method why a safety rule withheld a retry. In a flood, methods share a line. */
export class SafetyAdvice {
  private written = 0;
  private readonly advised = new Set<string>();
  private readonly postponed = new Map<SafetyRule, string[]>();

  constructor(private readonly logger: Logger) {}

  /** False if the advice is put off until the window ends. */
  give(rule: SafetyRule, method: string): boolean {
    const key = `${rule} ${method}`;
    if (this.advised.has(key)) return true;
    this.advised.add(key);
    if (this.written++ < MOST_LINES) {
      this.write(rule, [method]);
      return true;
    }
    if (!this.postponed.get(rule)?.push(method)) this.postponed.set(rule, [method]);
    return false;
  }

  summarize(): void {
    const postponed = [...this.postponed];
    this.written = 0;
    this.postponed.clear();
    for (const [rule, methods] of postponed) this.write(rule, methods);
  }

  private write(rule: SafetyRule, methods: string[]): void {
    const subject = methods.length > 1 ? `Each of ${methods.join(', ')}` : methods[0];
    this.logger.warn(`${subject} was not retried: ${ADVICE[rule]}`);
  }
}
