import type { TracedWrite } from '../context/writes/method-writes.js';
import { hasWritten } from '../context/writes/write-log.js';
import { beginWrite } from '../context/writes/write.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { now } from '../time/clock.js';
import type { Call } from './call.js';
import { wait } from './wait.js';

const LOOK_EVERY_MS = 10;
/** How long a doubtful write may take to end, and then its owner to succeed. */
const TIME_TO_END_MS = 60_000;
const TIME_TO_BE_CLAIMED_MS = 1000;

/**
 * The attempt's write was turned away, but it may have made others through the same limiter. So the
 * retry waits until each write that may be one of those has had no effect, or found its owner.
 */
export function awaitStrays(call: Call): Promise<StopReason | undefined> | undefined {
  const { doubt } = call.failure!;
  if (!doubt || doubt.lookedInto) return undefined;
  doubt.lookedInto = true;
  const { hasLimiter, doubtAt } = call.plan.writes;
  const inDoubt =
    doubt.borrowed || call.writes?.doubtful?.size || (hasLimiter && doubtAt >= doubt.since);
  return inDoubt ? watchStrays(call) : undefined;
}

async function watchStrays(call: Call): Promise<StopReason | undefined> {
  const { attempt, since, borrowed } = call.failure!.doubt!;
  const method = call.plan.writes;
  const mayBeOwn = (write: TracedWrite): boolean =>
    borrowed || method.hasLimiter || write.countsFor(call);
  // The limiter may be about to start the attempt's next task.
  let interrupted = await wait(call, now() + LOOK_EVERY_MS);
  const awaited = method.doubtfulSince(since).filter(mayBeOwn);
  const mustEndBy = now() + TIME_TO_END_MS;
  let giveUpAt = now() + TIME_TO_BE_CLAIMED_MS;

  while (!interrupted && method.forgottenAt < since) {
    const open = awaited.some(({ outcome }) => !outcome);
    const unowned = method.doubtfulSince(since).some((each) => each.outcome && mayBeOwn(each));
    if (!open && !unowned && disownLent(call)) return undefined;
    if (open) giveUpAt = Math.min(now() + TIME_TO_BE_CLAIMED_MS, mustEndBy);
    if (now() >= giveUpAt || (unowned && !method.hasCallsBeside(attempt))) break;
    interrupted = await wait(call, now() + LOOK_EVERY_MS);
  }
  // In an app with no limiter, the call's own write is the cause to log.
  if (method.hasLimiter || !hasWritten(call)) beginWrite(attempt, 'stray');
  return interrupted ?? 'unsafeWrite';
}

/** Frees the call of what was written in its context for others, if that is known to have been lent. */
function disownLent({ writes, failure }: Call): boolean {
  if (failure!.doubt!.attempt.traffic?.lent)
    for (const write of writes?.doubtful ?? []) write.disown();
  return !writes?.doubtful?.size;
}
