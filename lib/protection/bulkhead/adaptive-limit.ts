import { now } from '../../time/clock.js';

// A server that answers N attempts in the span of one timeout has a queue as long as the timeout when
// N run at once (Little's law). So a limit of part of N keeps it busy, and its answers in time.

export type AdaptiveStatus = 'unlimited' | 'limited';

/** The limit as a share of N, and so an attempt's usual duration as a share of its timeout. */
const AIM = 0.6;
/** An attempt is late from this share of its timeout, and a round if more than this share of them is. */
const LATE_ATTEMPT = 0.75;
const LATE_ROUND = 0.25;
/** The least that the limit grows in a round that is not late. */
const GROWTH = 1.1;
/** Fewer in a row may be a few requests that hang. */
const TIMEOUTS_IN_A_ROW = 3;
/** If this many cuts in a row have not helped, the dependency is slow for another reason than our load. */
const MOST_CUTS = 10;

/** What has happened in the span of one timeout. */
class Round {
  readonly startedAt: number = now();
  ended = 0;
  late = 0;
  /** The sum of the timeouts of the answered attempts, since methods may have different ones. */
  answeredMs = 0;
  longestTimeoutMs = 0;

  constructor(public mostInFlight: number) {}
}

/** Finds how many attempts a dependency can take at once. It has no timer: any use ends a round that is due. */
export class AdaptiveLimit {
  private limit = Infinity;
  /** One attempt at a time, while the server works through those that were abandoned. */
  private probing = false;
  private timeoutsInARow = 0;
  private cutsInARow = 0;
  private round: Round = new Round(0);
  private roundMs = 0;
  /** N, in the round before this one. */
  private lastAnswers = 0;

  /** `inFlight` counts the attempts that have started, and have been neither answered nor abandoned. */
  constructor(
    private readonly inFlight: () => number,
    private readonly onChange: (status: AdaptiveStatus) => void,
  ) {}

  /** A whole number, or `Infinity`. */
  current(): number {
    this.endRoundIfDue();
    return this.probing ? 1 : Math.ceil(this.limit);
  }

  started(timeoutMs: number): void {
    this.round.mostInFlight = Math.max(this.round.mostInFlight, this.inFlight());
    this.fitRoundTo(timeoutMs);
  }

  /** The attempt still counts as in flight. Any error but a timeout is an answer. */
  ended(tookMs: number, timeoutMs: number, timedOut: boolean): void {
    this.endRoundIfDue();
    this.fitRoundTo(timeoutMs);
    this.round.ended++;
    if (timedOut || tookMs > LATE_ATTEMPT * timeoutMs) this.round.late++;
    if (timedOut) return this.afterTimeout();
    this.round.answeredMs += timeoutMs;
    this.timeoutsInARow = 0;
    if (!this.probing) return;
    // The probe was the last in the server's queue, so the backlog has gone.
    this.probing = false;
    this.round = new Round(this.inFlight());
  }

  lift(): void {
    this.probing = false;
    this.timeoutsInARow = this.cutsInARow = 0;
    this.setLimit(Infinity);
  }

  private afterTimeout(): void {
    if (++this.timeoutsInARow < TIMEOUTS_IN_A_ROW || this.probing) return;
    const { round, roundMs } = this;
    const ofLastRound = 1 - (now() - round.startedAt) / roundMs;
    const answers = round.answeredMs / roundMs + this.lastAnswers * ofLastRound;
    // The tail of a burst times out too, but what is left behind it will be answered in time.
    if (this.inFlight() <= answers) return;
    this.probing = true;
    this.cutsInARow = 0;
    if (this.limit === Infinity) this.setLimit(AIM * answers);
  }

  private endRoundIfDue(): void {
    const { round, roundMs } = this;
    const tookMs = now() - round.startedAt;
    if (tookMs <= roundMs) return;
    this.lastAnswers = round.answeredMs / tookMs;
    this.roundMs = round.longestTimeoutMs || roundMs;
    this.round = new Round(this.inFlight());
    if (this.limit === Infinity) return;
    const wasIdle = this.inFlight() === 0 && (round.mostInFlight === 0 || tookMs >= 2 * roundMs);
    if (wasIdle) this.lift();
    else if (!this.probing && round.ended > 0) this.steer(round);
  }

  private steer({ late, ended, mostInFlight }: Round): void {
    const isLate = late > LATE_ROUND * ended;
    const limit = Math.max(AIM * this.lastAnswers, isLate ? 0 : GROWTH * this.limit);
    this.cutsInARow = isLate ? this.cutsInARow + 1 : 0;
    if (isLate ? this.cutsInARow > MOST_CUTS : limit > 2 * mostInFlight) this.lift();
    else this.setLimit(limit);
  }

  private fitRoundTo(timeoutMs: number): void {
    this.round.longestTimeoutMs = Math.max(this.round.longestTimeoutMs, timeoutMs);
    this.roundMs = Math.max(this.roundMs, timeoutMs);
  }

  private setLimit(limit: number): void {
    const changes = (limit === Infinity) !== (this.limit === Infinity);
    this.limit = Math.max(1, limit);
    if (changes) this.onChange(limit === Infinity ? 'unlimited' : 'limited');
  }
}
