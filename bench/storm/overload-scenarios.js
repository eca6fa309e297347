// Scenarios as in scenarios.js. Spans are counted in timeouts, so that a run keeps its shape at any speed.

const CALM_BEFORE = 4;
const CALM_AFTER = 20;

/** Factors of the mean time of work. */
export const SPREADS = {
  even: () => 0.8 + 0.4 * Math.random(),
  exponential: () => -Math.log(1 - Math.random()),
};

/** Workers with one queue, first come first served. They also work through abandoned requests. */
function workerPool(workers, workMsAt, onQueued = () => {}) {
  const freeAt = Array.from({ length: workers }, () => 0);
  return (time) => {
    const first = freeAt.indexOf(Math.min(...freeAt));
    const startsAt = Math.max(time, freeAt[first]);
    onQueued(time, startsAt);
    freeAt[first] = startsAt + workMsAt(startsAt);
    return { ok: true, afterMs: freeAt[first] - time };
  };
}

/**
 * Half the server's capacity, then `load` times it for `lasts` timeouts, and then half again. If the server
 * is `slower` meanwhile, `load` is a share of its normal capacity.
 */
export function overloaded({
  workers = 10,
  workMs = 50,
  timeoutMs = 10 * workMs,
  load = 1.5,
  slower = 1,
  lasts = 60,
  spread = SPREADS.even,
} = {}) {
  const [from, to] = [CALM_BEFORE * timeoutMs, (CALM_BEFORE + lasts) * timeoutMs];
  const perSecond = (1000 * workers) / workMs;
  const phase = (share, timeouts) => ({
    perSecond: share * perSecond,
    seconds: (timeouts * timeoutMs) / 1000,
  });
  const workMsAt = (time) => workMs * spread() * (time >= from && time < to ? slower : 1);
  // Of the latest run.
  let drainedAt, drained;
  const watchBacklog = (time, startsAt) => {
    drained ||= time >= drainedAt;
    if (!drained) drainedAt = Math.max(drainedAt, startsAt);
  };
  const capacityUsed = ({ calls }, start = from, stop = to) => {
    const successes = calls.filter(({ ok, end }) => ok && end >= start && end < stop).length;
    return (100 * successes) / (((perSecond / slower) * (stop - start)) / 1000);
  };

  return {
    traffic: [phase(0.5, CALM_BEFORE), phase(load, lasts), phase(0.5, CALM_AFTER)],
    options: { attemptTimeout: timeoutMs },
    server() {
      [drainedAt, drained] = [to, false];
      return workerPool(workers, workMsAt, watchBacklog);
    },
    /** Successes as a percentage of what the server could have done during the overload, its onset included. */
    capacityUsed,
    capacityUsedInSecondHalf: (run) => capacityUsed(run, (from + to) / 2),
    /** From when the overload is over and the server's queue empty, to the last call that fails. */
    secondsToRecover({ calls }) {
      const lastFailure = calls.findLast(({ ok }) => !ok)?.start ?? 0;
      if (lastFailure > calls.at(-1).start - 2 * timeoutMs) return Infinity;
      return Math.max(0, lastFailure - drainedAt) / 1000;
    },
  };
}

const options = { attemptTimeout: 500 };

/** A server with workers to spare. */
const roomy = (title, workMs) => ({
  title,
  traffic: [{ perSecond: 100, seconds: 30 }],
  options,
  server: () => () => ({ ok: true, afterMs: workMs() * SPREADS.even() }),
});

export const HEALTHY = [
  roomy('A fifth of calls take 300 ms, the rest 20', () => (Math.random() < 0.2 ? 300 : 20)),
  {
    title: 'Bursts of 100 every 2 s, over 40 calls/s',
    traffic: Array.from({ length: 15 }, () => ({ atOnce: 100, perSecond: 40, seconds: 2 })),
    options,
    server: () => workerPool(10, () => 50 * SPREADS.even()),
  },
  roomy('All calls take 60% of the timeout', () => 300),
  roomy('1% of requests hang', () => (Math.random() < 0.01 ? 3_600_000 : 50)),
];

/** Not quite healthy: with three attempts, 0.8% of calls fail whatever the limit. */
export const fifthTimesOut = roomy('A fifth of requests take 750 ms, and time out', () =>
  Math.random() < 0.2 ? 750 : 50,
);
