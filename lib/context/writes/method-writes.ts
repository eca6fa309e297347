import type { WriteKind } from '../../classify/classification.js';
import { now } from '../../time/clock.js';
import type { LastResponse } from '../last-response.js';

const MOST_STRAYS = 1000;

/** What it takes to trace a write to its owner. */
export interface TracedWrite {
  readonly kind: WriteKind;
  readonly key?: string;
  readonly beganAt: number;
  readonly outcome: 'done' | 'failed' | undefined;
  readonly response: LastResponse | undefined;
  readonly retracted: boolean;
  /** It began after its scope had ended, or was still open then. */
  readonly stray: boolean;
  /** It began after a like write of its scope had ended, as the next task of a limiter does. */
  readonly follows: boolean;
  countsFor(operation: object): boolean;
  /** Whether it was made in the context of `operation`, or of a call beneath it. */
  wasMadeFor(operation: object): boolean;
  /** A call in another context has turned out to own it. */
  disown(): void;
}

interface Run {
  readonly parent: Run | undefined;
  readonly operation: { readonly methodWrites?: MethodWrites; readonly finished: boolean };
}

/** What the calls of one method know of each other's writes, of which any may be their own. */
export class MethodWrites {
  readonly open = new Set<TracedWrite>();
  /** When the latest stray write began, whatever became of it. */
  strayAt = -Infinity;
  /** The latest to fail that may have had its effect, and the latest that had none. */
  failed: TracedWrite | undefined = undefined;
  turnedAway: TracedWrite | undefined = undefined;
  /** The strays that no call has turned out to own, in the order in which they were found. */
  private readonly strays: { write: TracedWrite; foundAt: number }[] = [];
  /** When the latest began of the writes that have no owner, and will get none. */
  private forgottenAt = -Infinity;
  private readonly followerAt: Partial<Record<WriteKind, number>> = {};

  constructor(private readonly counters: { readonly inFlight: number }) {}

  /** Whether a call is under way that `scope` is no part of. */
  hasCallsBeside(scope: Run | undefined): boolean {
    let own = 0;
    for (; scope; scope = scope.parent) {
      if (scope.operation.methodWrites === this && !scope.operation.finished) own++;
    }
    return this.counters.inFlight > own;
  }

  addStray(write: TracedWrite): void {
    this.strayAt = Math.max(this.strayAt, write.beganAt);
    if (this.strays.push({ write, foundAt: now() }) <= MOST_STRAYS) return;
    const oldest = this.strays.shift()!.write;
    if (!oldest.retracted) this.forgottenAt = Math.max(this.forgottenAt, oldest.beganAt);
  }

  removeStray(write: TracedWrite): void {
    const at = write.stray ? this.strays.findLastIndex((each) => each.write === write) : -1;
    if (at >= 0) this.strays.splice(at, 1);
  }

  close(write: TracedWrite): void {
    const { kind, beganAt } = write;
    this.open.delete(write);
    if (write.retracted) this.removeStray(write);
    else if (write.follows && !write.stray)
      this.followerAt[kind] = Math.max(this.followerAt[kind] ?? beganAt, beganAt);
    if (write.outcome === 'done') return;
    const which = write.retracted ? 'turnedAway' : 'failed';
    if (beganAt >= (this[which]?.beganAt ?? -Infinity)) this[which] = write;
  }

  /** The strays with no owner that began from `since` on and may have an effect, the oldest first. */
  straysSince(since: number): TracedWrite[] {
    const first = this.strays.findLastIndex(({ foundAt }) => foundAt < since) + 1;
    const writes = this.strays.slice(first).map(({ write }) => write);
    return writes.filter((write) => write.beganAt >= since && !write.retracted);
  }

  /** Whether a write began from `since` on whose owner can no longer be found. */
  lostTrackSince(since: number, borrowedKind: WriteKind | undefined): boolean {
    const followerAt = borrowedKind && this.followerAt[borrowedKind];
    return Math.max(this.forgottenAt, followerAt ?? -Infinity) >= since;
  }
}
