import type { WriteKind } from '../../classify/classification.js';
import { now } from '../../time/clock.js';
import type { LastResponse } from '../last-response.js';

export const MOST_DOUBTFUL = 256;
const REMEMBERS_LIMITER_MS = 60_000;

/** What it takes to trace a write to its owner. It is *doubtful* if it is stray, or not its scope's first. */
export interface TracedWrite {
  readonly scope: object | undefined;
  readonly kind: WriteKind;
  readonly key?: string;
  readonly beganAt: number;
  readonly endedAt: number;
  readonly outcome: 'done' | 'failed' | undefined;
  readonly response: LastResponse | undefined;
  readonly retracted: boolean;
  /** It began after its scope had ended, or was still open then. */
  readonly stray: boolean;
  /** It is the first of its kind in its scope. */
  readonly isFirst: boolean;
  /** It began after a like write of its scope had ended, as the next task of a limiter does. */
  readonly follows: boolean;
  countsFor(operation: object): boolean;
  /** Whether it was made in the context of `operation`, or of a call beneath it. */
  wasMadeFor(operation: object): boolean;
  /** `wasLent` if that proves that a limiter has lent its scope to another call. */
  ownerFound(wasLent: boolean): void;
  /** It no longer counts for the call whose context it was made in. */
  disown(): void;
}

interface Run {
  readonly parent: Run | undefined;
  readonly operation: { readonly methodWrites?: MethodWrites; readonly finished: boolean };
}

/** What the calls of one method know of each other's writes, of which any may be their own. */
export class MethodWrites {
  readonly open = new Set<TracedWrite>();
  /** When the latest stray write began, whatever became of it, and the latest doubtful one. */
  strayAt = -Infinity;
  doubtAt = -Infinity;
  /** When the latest began of the doubtful writes that there was no room for. */
  forgottenAt = -Infinity;
  /** The latest to fail that may have had its effect, and the latest that had none. */
  failed: TracedWrite | undefined = undefined;
  turnedAway: TracedWrite | undefined = undefined;
  /** Those that no call has turned out to own, in the order in which they were found. */
  private readonly doubtful: { write: TracedWrite; foundAt: number }[] = [];
  private lentAt = -Infinity;

  constructor(private readonly counters: { readonly inFlight: number }) {}

  /** Whether a call is under way that `scope` is no part of. */
  hasCallsBeside(scope: Run | undefined): boolean {
    let own = 0;
    for (; scope; scope = scope.parent) {
      if (scope.operation.methodWrites === this && !scope.operation.finished) own++;
    }
    return this.counters.inFlight > own;
  }

  doubt(write: TracedWrite): void {
    this.doubtAt = Math.max(this.doubtAt, write.beganAt);
    if (this.doubtful.push({ write, foundAt: now() }) <= MOST_DOUBTFUL) return;
    const oldest = this.doubtful.shift()!.write;
    if (!oldest.retracted) this.forgottenAt = Math.max(this.forgottenAt, oldest.beganAt);
  }

  ownerFound(write: TracedWrite, wasLent: boolean): void {
    const at = this.doubtful.findLastIndex((each) => each.write === write);
    if (at >= 0) this.doubtful.splice(at, 1);
    if (wasLent) this.lentAt = now();
  }

  /** Whether a limiter has lately been seen to run one of its calls' tasks in the context of another. */
  get hasLimiter(): boolean {
    return now() - this.lentAt < REMEMBERS_LIMITER_MS;
  }

  close(write: TracedWrite): void {
    this.open.delete(write);
    if (write.outcome === 'done') return;
    const which = write.retracted ? 'turnedAway' : 'failed';
    if (write.beganAt >= (this[which]?.beganAt ?? -Infinity)) this[which] = write;
  }

  /** The writes with no owner that began from `since` on and may have an effect, the oldest first. */
  doubtfulSince(since: number): TracedWrite[] {
    const first = this.doubtful.findLastIndex(({ foundAt }) => foundAt < since) + 1;
    const writes = this.doubtful.slice(first).map(({ write }) => write);
    return writes.filter((write) => write.beganAt >= since && !write.retracted);
  }
}
