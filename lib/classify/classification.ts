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
  /** Its `Idempotency-Key`. */
  key: string | undefined;
  /** It is an RPC that was sent and never answered. */
  rpc: boolean;
  /** It is a database's, and no request or email. */
  database?: boolean;
}
