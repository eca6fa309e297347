// A job that kills its worker (out of memory, a crash in an addon) stalls every job beside it, and
// nothing shows which one it was. So a job that has stalled twice is a suspect: it runs apart from
// the others, and only those runs count against it.
import type { Job } from 'bullmq';
import { within } from '../time/within.js';
import { begunRuns, countRun } from './begun-runs.js';
import type { Attempt, Move } from './run-job.js';
import { currentProgress, toStoredError } from './stored-job.js';

/** One stall is what any `kill -9` leaves behind, and must not slow the jobs that it hit. */
const STALLS_OF_A_SUSPECT = 2;
const MOST_STALLS = 10;
/** The wait of a suspect that meets another, up to twice this. */
const MAKE_WAY_MS = 250;

const HAND_BACK: Move = { to: 'wait', ms: 0 };

export interface JobRunner {
  moveIfUnknown(job: Job): Move | undefined;
  run(job: Job): Attempt;
  runsAtMostOnce(job: Job): boolean;
  onFault(this: void, error: Error): void;
}

/** A job's time with this worker. */
interface Turn {
  readonly job: Job;
  attempt?: Attempt;
  takenAway?: boolean;
}

/** The jobs that this worker holds: when each may begin, and its lease. */
export class Turns {
  private readonly running = new Map<Turn, Promise<Move>>();
  private suspect: Turn | undefined;
  /** Other jobs wait for this, which settles when the suspect has had its time alone. */
  private reopened: Promise<unknown> | undefined;
  private readonly renewals: NodeJS.Timeout;
  private renewing = false;
  private ending = false;

  constructor(
    private readonly runner: JobRunner,
    private readonly leaseMs: number,
  ) {
    this.renewals = setInterval(() => void this.renewLeases(), leaseMs / 4).unref();
  }

  async take(job: Job): Promise<Move> {
    // First, or each look at such a job would count as a run.
    const leftAlone = this.runner.moveIfUnknown(job);
    if (leftAlone) return leftAlone;
    const turn: Turn = { job };
    const move = job.stalledCounter < STALLS_OF_A_SUSPECT ? this.admit(turn) : this.isolate(turn);
    this.running.set(turn, move);
    try {
      return await move;
    } finally {
      this.running.delete(turn);
      if (this.suspect === turn) this.suspect = this.reopened = undefined;
    }
  }

  /** Begins no more jobs, and takes away those that are still running after `limitMs`. */
  async end(limitMs: number): Promise<void> {
    this.ending = true;
    await within(limitMs, Promise.allSettled(this.running.values()), () => {
      for (const turn of this.running.keys()) takeAway(turn);
    });
    clearInterval(this.renewals);
  }

  private admit(turn: Turn): Promise<Move> {
    return this.reopened?.then(() => this.begin(turn)) ?? this.begin(turn);
  }

  /** Neither side waits longer than a lease for the other, or a job that hangs would stop the worker. */
  private isolate(turn: Turn): Promise<Move> {
    if (begunRuns(turn.job) >= MOST_STALLS - STALLS_OF_A_SUSPECT) {
      return giveUp(turn.job, 'stalled', `Its worker went silent ${MOST_STALLS} times`);
    }
    if (this.suspect) return Promise.resolve({ to: 'wait', ms: MAKE_WAY_MS * (1 + Math.random()) });
    const settled = (moves: Iterable<Promise<Move>>): Promise<unknown> =>
      within(this.leaseMs, Promise.allSettled(moves), () => {});
    const alone = settled(this.running.values());
    const move = alone.then(() => this.begin(turn));
    this.suspect = turn;
    this.reopened = alone.then(() => settled([move]));
    return move;
  }

  private begin(turn: Turn): Promise<Move> {
    const { job } = turn;
    // A fetch may have been under way when the worker stopped.
    if (this.ending) return Promise.resolve(HAND_BACK);
    const atMostOnce = this.runner.runsAtMostOnce(job);
    if (atMostOnce && begunRuns(job) > 0) {
      return giveUp(job, 'unsafeWrite', 'Its worker went silent, and it is idempotent: false');
    }
    if (!atMostOnce && turn !== this.suspect) return this.run(turn);
    // If the lease still holds after the count, whoever gets the job next will see the count.
    return countRun(job)
      .then(() => this.renewLease(turn))
      .then(() => this.run(turn));
  }

  private run(turn: Turn): Promise<Move> {
    if (turn.takenAway) return Promise.resolve(HAND_BACK);
    turn.attempt = this.runner.run(turn.job);
    return turn.attempt.move;
  }

  private async renewLeases(): Promise<void> {
    // Renewals must not pile up while the backend is down.
    if (this.renewing) return;
    this.renewing = true;
    await Promise.all(
      Array.from(this.running.keys(), (turn) => this.renewLease(turn).catch(this.runner.onFault)),
    );
    this.renewing = false;
  }

  private async renewLease(turn: Turn): Promise<void> {
    const renewed = await turn.job.extendLock(turn.job.token!, this.leaseMs);
    // Another worker may have the job by now.
    if (!renewed && this.running.has(turn)) takeAway(turn);
  }
}

function takeAway(turn: Turn): void {
  turn.takenAway = true;
  turn.attempt?.takeAway?.();
}

function giveUp(job: Job, reason: 'stalled' | 'unsafeWrite', why: string): Promise<Move> {
  const { attempts, since } = currentProgress(job);
  const error = toStoredError(new Error(why));
  // The one run of such a method is spent, so it counts. Other stalls use no attempt.
  const spent = reason === 'unsafeWrite' ? 1 : 0;
  const progress = { attempts: attempts + spent, since, reason, error };
  return Promise.resolve({ to: 'deadLetters', progress });
}
