import type { ResponseSignals } from './response-signals.js';

/** A `conflict` has aborted a database transaction, so only a new transaction can succeed. */
export type Kind = 'transient' | 'permanent' | 'conflict' | 'unknown';

export interface Classification extends ResponseSignals {
  kind: Kind;
  /** The caller's own cancellation, not a timeout. Its kind is `permanent`. */
  cancelled: boolean;
  /** A 504, or gRPC's DEADLINE_EXCEEDED. */
  timedOutDownstream: boolean;
  write: ShownWrite | undefined;
}

/** A write that the error is about, and that may have had its effect. */
export interface ShownWrite {
  kind: WriteKind;
  /** Its `Idempotency-Key`. */
  key?: string;
  url?: string;
}

export type WriteKind =
  | 'http'
  | 'rpc'
  | 'database'
  | 'redis'
  | 'email'
  | 'job'
  /** One that is open, and may yet write. */
  | 'transaction'
  /** Made in another call's context, or maybe so. */
  | 'stray'
  /** By `RetryContext.markWrite()`. */
  | 'marked'
  /** By `idempotent: false`. */
  | 'declared'
  /** By the earlier run that an idempotency record tells of. */
  | 'recorded';
