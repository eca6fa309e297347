import { now } from '../../time/clock.js';
import type { Entrant, GateOwner, Permit, QueuePlace } from '../gate.js';
import { WaitingLine, type Supply } from '../waiting-line.js';
import type { RateLimitSettings } from './options.js';
import { RateLimitedError } from './rate-limited.error.js';

/**
 * There are `limit` permits, and each comes back `per` after the attempt that used it started. So
 * the limit holds over every span, however long a call sits in a bulkhead's queue with its permit.
 */
export class LocalLimiter implements Supply {
  private readonly line: WaitingLine = new WaitingLine(this, this.dependency.alarms);
  /** Permits taken for attempts that have not started. */
  private unstarted = 0;
  /** When each permit was spent, earliest first. The first `returned` are back. */
  private readonly spentAt: number[] = [];
  private returned = 0;

  constructor(
    private settings: RateLimitSettings,
    private readonly dependency: GateOwner,
  ) {}

  enter(attempt: Entrant): Permit | QueuePlace | RateLimitedError {
    if (this.line.tryTake()) return this.permit();
    const delayMs = this.dueIn(this.line.size);
    const tooLongBy = delayMs - this.settings.maxWait;
    if (tooLongBy > 0) return new RateLimitedError(this.dependency.name, Math.ceil(tooLongBy));
    return { delayMs, leave: this.line.join(() => attempt.resume(this.permit())) };
  }

  /** For a turn that the fleet has given. It counts here too, in case this replica is cut off. */
  overdraw(): Permit {
    this.forgetReturned(now());
    this.unstarted++;
    return this.permit();
  }

  take(): boolean {
    if (this.unspent(now()) <= this.unstarted) return false;
    this.unstarted++;
    return true;
  }

  /** Milliseconds until the turn of a call with `ahead` waiters before it, at the earliest. */
  dueIn(ahead = 0): number {
    const { limit, per } = this.settings;
    const time = now();
    const place = this.unstarted + ahead;
    const nthToReturn = (place % limit) - this.unspent(time);
    const firstRound = nthToReturn < 0 ? 0 : this.spentAt[this.returned + nthToReturn] + per - time;
    return firstRound + Math.floor(place / limit) * per;
  }

  tune(settings: RateLimitSettings): void {
    this.settings = settings;
    this.line.reschedule();
  }

  state(): { available: number; waiting: number } {
    const available = Math.max(0, this.unspent(now()) - this.unstarted);
    return { available, waiting: this.line.size };
  }

  isSpent(): boolean {
    return this.state().available < this.settings.limit;
  }

  private permit(): Permit {
    let spentAt: number | undefined;
    return {
      start: () => {
        this.unstarted--;
        this.spentAt.push((spentAt = now()));
      },
      release: (started) => {
        if (started) return;
        if (spentAt === undefined) this.unstarted--;
        else if (this.spentAt.lastIndexOf(spentAt) >= this.returned)
          this.spentAt.splice(this.spentAt.lastIndexOf(spentAt), 1);
        this.line.reschedule();
      },
    };
  }

  private unspent(time: number): number {
    this.forgetReturned(time);
    return this.settings.limit - (this.spentAt.length - this.returned);
  }

  private forgetReturned(time: number): void {
    const { spentAt } = this;
    while (this.returned < spentAt.length && spentAt[this.returned] + this.settings.per <= time)
      this.returned++;
    if (this.returned * 2 > spentAt.length) {
      spentAt.splice(0, this.returned);
      this.returned = 0;
    }
  }
}
