import type { Scope } from '../../context/scope.js';
import type { LastCommit } from '../../context/writes/last-commit.js';
import type { FaultLog } from '../../metrics/fault-log.js';
import type { Fingerprint } from '../../serialization/fingerprint.js';
import { IdempotencyError } from '../idempotency.error.js';
import type { StoredResult } from '../record.js';

/** What a claim is for. */
export interface Subject {
  readonly name: string;
  readonly id: string;
  readonly fingerprint: Fingerprint;
  readonly ttlMs: number;
}

export type CommitFate = 'committed' | 'rolledBack' | 'unknown';

/** The commit that is to mark a record done, as the run of its method sees it. */
export interface RecordCommit extends LastCommit {
  readonly joined: boolean;
  /** What the record has said of a `COMMIT` that got no answer. */
  readonly fate: CommitFate | undefined;
  /** Asks the record about such a `COMMIT`, if the run in `scope` has had one. Never rejects. */
  resolveDoubt(scope: Scope): Promise<void>;
}

/** The right to run a method for one record: taken, then finished or released. */
export abstract class Claim implements Subject {
  declare readonly name: string;
  declare readonly id: string;
  declare readonly fingerprint: Fingerprint;
  declare readonly ttlMs: number;
  /** Another holder may be running the method. */
  onLost: (() => void) | undefined;
  /** Set if the method is to join a transaction, whose commit marks the record done. */
  readonly lastCommit?: RecordCommit;
  /** Set if the method runs inside its record's transaction, which somebody else then commits. */
  readonly commitsAfterMethod?: boolean;

  constructor(subject: Subject) {
    Object.assign(this, subject);
  }

  /** Resolves with the record that stands in the way, if one does. */
  abstract take(): Promise<string | undefined>;
  abstract finish(outcome: StoredResult): Promise<void>;
  /** Frees the key for a retry. Never rejects. */
  abstract release(): Promise<void>;
}

export function unavailable(log: FaultLog, cause: unknown): IdempotencyError {
  log.report('The store failed, so calls are refused', cause);
  return new IdempotencyError('storeUnavailable', 'The idempotency store is unavailable');
}

export function leaseLost(): IdempotencyError {
  return new IdempotencyError('leaseLost', 'The lease on the idempotency key was lost');
}
