import { beginWrite } from '../context/writes/write.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { now } from '../time/clock.js';
import type { Call } from './call.js';
import { wait } from './wait.js';

const LOOK_EVERY_MS = 10;
/** How long a stray write may take to end, and then its owner to succeed. */
const TIME_TO_END_MS = 60_000;
const TIME_TO_BE_CLAIMED_MS = 1000;

/**
 * The attempt's write was turned away, but it may have made others through the same limiter. So the
 * retry waits until each stray of that time has had no effect, or has turned out to be another call's.
 */
export function awaitStrays(call: Call): Promise<StopReason | undefined> | undefined {
  const failure = call.failure!;
  if (!failure.doubt) return undefined;
  const { since, borrowed } = failure.doubt;
  if (borrowed || call.plan.writes.strayAt >= since) return watchStrays(call);
  failure.doubt = undefined;
  return undefined;
}

async function watchStrays(call: Call): Promise<StopReason | undefined> {
  const { attempt, since, borrowed } = call.failure!.doubt!;
  const { writes } = call.plan;
  // The limiter may be about to start the attempt's next task.
  let interrupted = await wait(call, now() + LOOK_EVERY_MS);
  const awaited = borrowed ? [...writes.open] : writes.straysSince(since);
  const mustEndBy = now() + TIME_TO_END_MS;
  let giveUpAt = now() + TIME_TO_BE_CLAIMED_MS;
  while (!interrupted) {
    const open = awaited.some(({ outcome }) => !outcome);
    const unowned = call.writes?.doubted || writes.straysSince(since).some((each) => each.outcome);
    if (open) giveUpAt = Math.min(now() + TIME_TO_BE_CLAIMED_MS, mustEndBy);
    const hopeless = now() >= giveUpAt || (unowned && !writes.hasCallsBeside(attempt));
    if (writes.lostTrackSince(since, borrowed) || (hopeless && (open || unowned))) {
      beginWrite(attempt, 'stray');
      interrupted = 'unsafeWrite';
    } else if (!open && !unowned) break;
    else interrupted = await wait(call, now() + LOOK_EVERY_MS);
  }
  call.failure!.doubt = undefined;
  return interrupted;
}
