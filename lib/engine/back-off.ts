import type { StopReason } from '../metrics/stop-reason.js';
import { now } from '../time/clock.js';
import { announceRetry, tellOnRetry } from './announcements.js';
import type { Call } from './call.js';
import { outlastsDeadline } from './decision.js';
import { awaitStrays } from './strays.js';
import { wait } from './wait.js';

/** Retries with no wait let the event loop turn this often, so that I/O is not starved. */
const ATTEMPTS_PER_TURN = 4;

type Interruption = Promise<StopReason | undefined> | undefined;

/** Announces the retry and waits for it. Gives the reason if the call must stop instead. */
export function backOff(call: Call, waitMs: number): Interruption {
  // A call that waits outside this process will not come back to them.
  const strays = call.durable ? awaitStrays(call) : undefined;
  if (strays) return strays.then((stopped) => stopped ?? backOff(call, waitMs));
  call.lastWaitMs = waitMs;
  announceRetry(call, waitMs);
  if (call.plan.policy.onRetry && !call.aborted) return afterOnRetry(call, waitMs);
  return sleep(call, waitMs);
}

async function afterOnRetry(call: Call, waitMs: number): Promise<StopReason | undefined> {
  const interrupted = await wait(call, call.ownDeadline, 'deadline', (done) => {
    void tellOnRetry(call, waitMs).then(() => done());
  });
  return interrupted ?? (outlastsDeadline(call, waitMs) ? 'deadline' : sleep(call, waitMs));
}

export function sleep(call: Call, plannedMs: number): Interruption {
  const { value, attempt } = call.failure!;
  const waitMs = call.plan.runtime.hooks?.beforeBackoff(call, plannedMs, value) ?? plannedMs;
  if (call.scheduler && !call.aborted) return call.scheduler.wait(waitMs);
  if (waitMs > 0 && !call.supervisor?.hurried) return wait(call, now() + waitMs);
  if (attempt > 0 && call.attempts % ATTEMPTS_PER_TURN !== 0) return undefined;
  return wait(call, Infinity, undefined, (done) => {
    const immediate = setImmediate(() => done());
    return () => clearImmediate(immediate);
  });
}
