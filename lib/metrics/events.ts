import type { WriteKind } from '../classify/classification.js';
import type { ErrorSummary } from '../classify/summary.js';
import type { DependencyChange } from '../protection/dependency.js';
import type { SharingState } from '../protection/fleet.js';
import type { StopReason } from './stop-reason.js';

// Events go to logs and telemetry, so they hold no argument, result or error object: an HTTP
// client's error carries the URL, the body and the credentials.

/** A rule that withholds a retry because it could do harm. */
export type SafetyRule =
  'unsafeWrite' | 'spentStream' | 'transactionConflict' | 'deadTransaction' | 'settledMessage';

/** An attempt failed, and the next is to start after `waitMs`. */
export interface RetryScheduled {
  type: 'retry';
  method: string;
  attempt: number;
  waitMs: number;
  error: ErrorSummary;
  /** What the server asked for, if that is more than any wait of the policy's own. */
  overlongRetryAfterMs?: number;
}

/** The attempt numbered `attempt` starts beside a slow one. */
export interface HedgeStarted {
  type: 'hedge';
  method: string;
  attempt: number;
}

/** A call succeeded after a retry. */
export interface CallRecovered {
  type: 'recovered';
  method: string;
  attempts: number;
}

/** A call makes no further attempt. */
export interface CallStopped {
  type: 'stopped';
  method: string;
  attempts: number;
  reason: StopReason;
  error: ErrorSummary;
  /** Whether its fallback runs. */
  fallback: boolean;
  withheldBy: SafetyRule | undefined;
  /** The kind of write, if one has withheld the retry. */
  write: WriteKind | undefined;
}

/** A function given as an option threw, or gave an answer that cannot be used. */
export interface OptionFailed {
  type: 'optionFailed';
  method: string;
  option: 'backoff' | 'retryOn' | 'neverRetryOn' | 'retryOnResult' | 'onRetry';
  error: ErrorSummary;
}

/** `'stalled'`: its worker went silent ten times. `'unreadable'`: its record is damaged. */
export type DeadLetterReason = StopReason | 'stalled' | 'unreadable';

/** A `@Deferred` job will not run again unless it is sent back. */
export interface DeadLetterMade {
  type: 'deadLetter';
  method: string;
  jobId: string;
  attempts: number;
  reason: DeadLetterReason;
  error: ErrorSummary;
}

/** This replica has lost touch with the others, or is in touch again. */
export interface SharingChanged {
  type: 'sharing';
  state: SharingState['state'];
}

export type RetryEvent =
  | RetryScheduled
  | HedgeStarted
  | CallRecovered
  | CallStopped
  | OptionFailed
  | DeadLetterMade
  | SharingChanged
  | DependencyChange;
