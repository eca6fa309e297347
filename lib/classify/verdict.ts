import type { ResponseSignals } from './response-signals.js';

/** A `conflict` has aborted a database transaction, so only a new transaction can succeed. */
export type Kind = 'transient' | 'permanent' | 'conflict' | 'unknown';

export interface Verdict extends ResponseSignals {
  kind: Kind;
  /** The caller's own cancellation, not a timeout. Its kind is `permanent`. */
  cancelled: boolean;
  /** A 504, or gRPC's DEADLINE_EXCEEDED. */
  timedOutDownstream: boolean;
  /** The error proves that nothing happened. */
  noEffect: boolean;
  /** The error shows a POST or PATCH that may have run, or an RPC sent and never answered. */
  write: { key: string | undefined; rpc: boolean } | undefined;
}
