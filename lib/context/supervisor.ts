import type { SafetyRule } from '../metrics/events.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Operation } from './operation.js';
import type { Waiting } from './runtime.js';

// Some work has a life of its own outside this process, as a broker's message has. Its calls may have
// to wait where others would give up, and to give up where others would retry.

/** Why a call may make no further attempt. */
export interface Objection {
  readonly reason: StopReason;
  /** It stands before the call's own reasons to stop, so that no fallback runs. */
  readonly overrules?: boolean;
  readonly rule?: SafetyRule;
}

/** Has a say in the retries of every call beneath its scope. */
export interface Supervisor {
  /** Nobody awaits the outcome. A shutdown or a hold from above does not keep its calls from beginning. */
  readonly unattended: boolean;
  /** There is no time left for a backoff, or to wait for the budget. */
  readonly hurried: boolean;
  /** Failed attempts that it has kept from counting toward `maxAttempts`. The budget still counts them. */
  readonly excusedFailures: number;
  /** The waits beneath it, which it may cut short. */
  readonly waits: Set<Waiting>;

  /** After a failure: a wait to take the place of the decision and the backoff. It gives any reason to stop. */
  holdBack(call: Operation): Promise<StopReason | undefined> | undefined;
  objectionTo(call: Operation): Objection | undefined;
  /** Asks to wait for as long as it takes. */
  hold(): boolean;
  /** Whether it has thrown the error itself, which then says nothing of the dependency. */
  turnedAway(error: unknown): boolean;
  noteRetry(call: Operation): void;
  noteStop(call: Operation, reason: StopReason, error: unknown): void;
}
