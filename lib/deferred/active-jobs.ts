// A job that kills its worker (out of memory, a crash in an addon) stalls every job beside it, and
// nothing shows which one it was. So a job that has stalled twice is a suspect: it runs apart from
// the others, and only those runs count against it.
import type { Job } from 'bullmq';
import { cancellation } from '../errors/errors.js';
import { within } from '../time/within.js';
import type { ReportFault } from './backends/backend.js';
import { runJob, type ActiveJob, type Handler, type Move } from './run-job.js';
import { begunRuns, countRun, currentProgress, toStoredError } from './stored-job.js';

/** One stall is what any `kill -9` leaves behind, and must not slow the jobs that it hit. */
const STALLS_OF_A_SUSPECT = 2;
const MOST_STALLS = 10;
/** The wait of a suspect that meets another, up to twice this. */
const MAKE_WAY_MS = 250;

/** The jobs that this worker has taken: when each may begin, and its lease. */
export class ActiveJobs {
  private readonly moves = new Map<ActiveJob, Promise<Move>>();
  private suspect: ActiveJob | undefined;
  /** Other jobs wait for this, which settles when the suspect has had its time alone. */
  private reopened: Promise<unknown> | undefined;
  private readonly renewals: NodeJS.Timeout;
  private renewing = false;
  private ending = false;

  constructor(
    private readonly leaseMs: number,
    private readonly onFault: ReportFault,
  ) {
    this.renewals = setInterval(() => void this.renewLeases(), leaseMs / 4).unref();
  }

  async run(job: Job, handler: Handler): Promise<Move> {
    const active: ActiveJob = { job, handler };
    const move =
      job.stalledCounter < STALLS_OF_A_SUSPECT
        ? (this.reopened?.then(() => this.begin(active)) ?? this.begin(active))
        : this.isolate(active);
    this.moves.set(active, move);
    try {
      return await move;
    } finally {
      this.moves.delete(active);
      if (this.suspect === active) this.suspect = this.reopened = undefined;
    }
  }

  /** Begins no more jobs, and takes away those that are still running after `limitMs`. */
  async end(limitMs: number): Promise<void> {
    this.ending = true;
    await within(limitMs, Promise.allSettled(this.moves.values()), () => {
      for (const active of this.moves.keys()) takeAway(active);
    });
    clearInterval(this.renewals);
  }

  /** Neither side waits longer than a lease for the other, or a job that hangs would stop the worker. */
  private async isolate(active: ActiveJob): Promise<Move> {
    if (begunRuns(active.job) >= MOST_STALLS - STALLS_OF_A_SUSPECT) {
      return giveUp(active.job, 'stalled', `Its worker went silent ${MOST_STALLS} times`);
    }
    if (this.suspect) return { to: 'wait', ms: MAKE_WAY_MS * (1 + Math.random()) };
    const settled = (moves: Iterable<Promise<Move>>): Promise<unknown> =>
      within(this.leaseMs, Promise.allSettled(moves), () => {});
    const alone = settled(this.moves.values());
    const move = alone.then(() => this.begin(active));
    this.suspect = active;
    this.reopened = alone.then(() => settled([move]));
    return move;
  }

  private async begin(active: ActiveJob): Promise<Move> {
    const { job, handler } = active;
    // A fetch may have been under way when the worker stopped.
    if (this.ending || active.takenAway) return { to: 'wait', ms: 0 };
    const atMostOnce = handler.plan.current.policy.idempotent === false;
    if (atMostOnce && begunRuns(job) > 0) {
      return giveUp(job, 'unsafeWrite', 'Its worker went silent, and it is idempotent: false');
    }
    if (atMostOnce || active === this.suspect) {
      await countRun(job);
      // If the lease still holds after the count, whoever gets the job next will see the count.
      await this.renewLease(active);
      // Recording progress voids the count, or a job that never ran would become a dead letter.
      if (active.takenAway) return { to: 'wait', ms: 0, progress: currentProgress(job) };
    }
    return runJob(active);
  }

  private async renewLeases(): Promise<void> {
    // Renewals must not pile up while the backend is down.
    if (this.renewing) return;
    this.renewing = true;
    await Promise.all(
      Array.from(this.moves.keys(), (active) => this.renewLease(active).catch(this.onFault)),
    );
    this.renewing = false;
  }

  private async renewLease(active: ActiveJob): Promise<void> {
    // Another worker may have the job by now.
    if (!(await active.job.extendLock(active.job.token!, this.leaseMs))) takeAway(active);
  }
}

function takeAway(active: ActiveJob): void {
  active.takenAway = true;
  active.call?.abort(cancellation());
}

function giveUp(job: Job, reason: 'stalled' | 'unsafeWrite', why: string): Move {
  const { attempts, since } = currentProgress(job);
  const error = toStoredError(new Error(why));
  // The one run of such a method is spent, so it counts. Other stalls use no attempt.
  const spent = reason === 'unsafeWrite' ? 1 : 0;
  return { to: 'deadLetters', progress: { attempts: attempts + spent, since, reason, error } };
}
