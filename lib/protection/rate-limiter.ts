import type { Alarms } from '../time/alarms.js';
import { now } from '../time/clock.js';
import type { RateLimitSettings } from './options.js';
import { WaitingLine, type Supply } from './waiting-line.js';

export interface RateLimitState {
  limit: number;
  /** Attempts that could start at once. */
  available: number;
  /** Calls that wait for their turn. */
  waiting: number;
}

/**
 * There are `limit` permits, and each comes back `per` after the attempt that used it started. So
 * the limit holds over every span, however long a call sits in a bulkhead's queue with its permit.
 */
export class RateLimiter implements Supply {
  readonly line: WaitingLine;
  /** Permits taken for attempts that have not started. */
  private held = 0;
  /** When each spent permit comes back, earliest first. The first `returned` are back. */
  private readonly returnsAt: number[] = [];
  private returned = 0;

  constructor(
    readonly settings: RateLimitSettings,
    alarms: Alarms,
  ) {
    this.line = new WaitingLine(this, alarms);
  }

  take(): boolean {
    if (this.unspent(now()) === this.held) return false;
    this.held++;
    return true;
  }

  /** The attempt starts. Returns when its permit comes back. */
  spend(): number {
    const returnsAt = now() + this.settings.per;
    this.held--;
    this.returnsAt.push(returnsAt);
    return returnsAt;
  }

  /** The attempt did not start after all. */
  unspend(returnsAt: number): void {
    const index = this.returnsAt.lastIndexOf(returnsAt);
    if (index >= this.returned) this.returnsAt.splice(index, 1);
    this.line.review();
  }

  /** The attempt will not start. */
  giveBack(): void {
    this.held--;
    this.line.review();
  }

  /** Milliseconds until the turn of a call with `ahead` waiters before it, at the earliest. */
  dueIn(ahead = 0): number {
    const { limit, per } = this.settings;
    const time = now();
    const place = this.held + ahead;
    const nthToReturn = (place % limit) - this.unspent(time);
    const firstRound = nthToReturn < 0 ? 0 : this.returnsAt[this.returned + nthToReturn] - time;
    return firstRound + Math.floor(place / limit) * per;
  }

  state(): RateLimitState {
    const available = this.unspent(now()) - this.held;
    return { limit: this.settings.limit, available, waiting: this.line.size };
  }

  private unspent(time: number): number {
    const { returnsAt } = this;
    while (this.returned < returnsAt.length && returnsAt[this.returned] <= time) this.returned++;
    if (this.returned * 2 > returnsAt.length) {
      returnsAt.splice(0, this.returned);
      this.returned = 0;
    }
    return this.settings.limit - (returnsAt.length - this.returned);
  }
}
