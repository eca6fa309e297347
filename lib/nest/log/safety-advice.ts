import type { Logger } from '@nestjs/common';
import type { WriteKind } from '../../classify/classification.js';
import type { CallStopped, SafetyRule } from '../../metrics/events.js';
import type { StopReason } from '../../metrics/stop-reason.js';
import { pointerTo } from './pointer.js';

const DECLARE = 'set idempotent: true';

const WRITE_ADVICE: Record<WriteKind, string> = {
  http: `it may already have written, by an HTTP request. To allow it, send RetryContext.current().idempotencyKey as the Idempotency-Key header, list the URL in safeToRepeat, or ${DECLARE}.`,
  rpc: `it may already have written, by an RPC or an event. To allow it, ${DECLARE}.`,
  database: `it may already have written to a database. To allow it, open a transaction inside the method, list the table in safeToRepeat, or ${DECLARE}.`,
  transaction: `its database transaction was still open, and may yet commit. To allow it, limit the statements with the database's own timeout in place of attemptTimeout, or ${DECLARE}.`,
  redis: `it may already have written to Redis, by a command that adds up. To allow it, send the command in RetryContext.detached(), or ${DECLARE}.`,
  email: `it may already have sent an email. To allow it, send the email last or from a @Deferred method, or ${DECLARE}.`,
  job: `it may already have added a job to a queue. To allow it, add the job last, or ${DECLARE}.`,
  stray: `a write that outlived another call of it may have been its own. If a limiter or a batcher runs its tasks, wrap each in AsyncResource.bind(). If the write is not awaited, run it in RetryContext.detached().`,
  marked: `it has called RetryContext.markWrite(). To allow it, retry the steps after that in a method of their own, or ${DECLARE}.`,
  declared: 'it, or a call in it, has idempotent: false, and so runs at most once.',
  recorded: `an @Idempotent method in it has failed after a write. To allow it, set safeToRepeat: true on that method.`,
};

const RULE_ADVICE: Record<Exclude<SafetyRule, 'unsafeWrite'>, string> = {
  deadTransaction:
    'it ran in a database transaction that it did not open, and that has failed. To have it retried, put @Retryable on the method that opens the transaction, above any @Transactional.',
  settledMessage:
    'it had already acked or rejected its message. To allow it, ack only after the work has succeeded, and not in a finally block, or leave the ack to this library.',
  spentStream:
    'a stream that it was given or has sent has been read, or a response argument has sent its headers. To allow it, open the stream inside the method.',
  transactionConflict:
    "the error aborted a database transaction that it was not seen to open. To allow it, set retryAt: 'here' on the method that owns the transaction, or name isTransactionConflict in retryOn.",
};

/** Why a safety rule has withheld the retry, and how to allow it. It names no query, key or value. */
export function adviceFor({ withheldBy, write }: CallStopped): string | undefined {
  return (
    withheldBy && (withheldBy === 'unsafeWrite' ? WRITE_ADVICE[write!] : RULE_ADVICE[withheldBy])
  );
}

const MOST_LINES = 3;

/** The methods that one piece of advice is for. */
interface Audience {
  reason: StopReason;
  advised: Set<string>;
  postponed: string[];
}

/** Says once per method why a safety rule withheld a retry. In a flood, methods share a line. */
export class SafetyAdvice {
  private written = 0;
  private readonly audiences = new Map<string, Audience>();

  constructor(private readonly logger: Logger) {}

  /** False if the advice is put off until the window ends. */
  give(advice: string, { method, reason }: CallStopped): boolean {
    let audience = this.audiences.get(advice);
    if (!audience)
      this.audiences.set(advice, (audience = { reason, advised: new Set(), postponed: [] }));
    if (audience.advised.has(method)) return true;
    audience.advised.add(method);
    if (this.written++ < MOST_LINES) {
      this.write(advice, [method], reason);
      return true;
    }
    audience.postponed.push(method);
    return false;
  }

  summarize(): void {
    this.written = 0;
    for (const [advice, { postponed, reason }] of this.audiences) {
      if (postponed.length > 0) this.write(advice, postponed.splice(0), reason);
    }
  }

  private write(advice: string, methods: string[], reason: StopReason): void {
    const subject = methods.length > 1 ? `Each of ${methods.join(', ')}` : methods[0];
    this.logger.warn(`${subject} was not retried: ${advice} ${pointerTo(reason)}`);
  }
}
