import { errorsWithin } from '../classify/causes.js';
import type { Delivery } from '../context/delivery.js';
import { RefusalError } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { now } from '../time/clock.js';
import type { Call } from './call.js';
import type { Failure } from './failure.js';
import { wait } from './wait.js';

// An event has no caller to try again later. To pass on a refusal would reject it, and then the next,
// as fast as the broker can send them. So its calls wait until they are admitted.

/** For what has no line to wait in. The wait grows with the number of looks. */
const LOOK_AFTER_MS = { least: 50, most: 1000 };
/** Past this many, the message itself may be what keeps the circuit open. */
const MOST_EXCUSED_FAILURES = 20;

/** Waits out a refusal, and gives the reason if the call must stop instead. Undefined if it is not to be held. */
export function holdBack(call: Call): Promise<StopReason | undefined> | undefined {
  const { delivery } = call;
  if (!delivery?.isEvent) return undefined;
  const failure = call.failure!;
  const refusal = errorsWithin(failure.value).find((each) => each instanceof RefusalError);
  if (!refusal && !delivery.turnedAway(failure.value)) return excuseOutage(call, failure, delivery);
  const retryAfterMs = refusal?.retryAfterMs ?? 0;
  // In a shutdown, a message that cannot come again is better off with its fallback than with a wait in vain.
  if (retryAfterMs > delivery.timeLeftMs && !delivery.mustLetGo) return undefined;
  if (!mayWait(call, delivery, refusal) || !delivery.hold()) return undefined;
  if (failure.attempt > 0) call.leftovers.excusedAttempts++;
  return awaitAdmission(call, failure, retryAfterMs);
}

/** A call beneath the handler passes its refusal up, if a wait in that place would do harm. */
function mayWait(call: Call, delivery: Delivery, refusal?: RefusalError): boolean {
  if (delivery.isHandler(call.method)) return true;
  if (call.above!.deadline < Infinity) return false;
  // The slot that it needs may be one that an attempt above it has.
  if (refusal?.reason === 'bulkheadFull' && call.admissionsAbove().length > 0) return false;
  // A fallback on the way says that the message can do without this call.
  let between: Partial<Call> = call;
  for (let scope = call.above; scope && !delivery.isHandler(between.method); scope = scope.above) {
    if (between.plan?.policy.fallback && !between.fellBack) return false;
    between = scope.operation as Partial<Call>;
  }
  return true;
}

/** A failure in an outage is the dependency's, and does not use up the message's attempts. */
function excuseOutage(call: Call, failure: Failure, delivery: Delivery): undefined {
  const { maxAttempts } = call.plan.policy;
  if (failure.attempt === 0 || !failure.rule || maxAttempts === 1) return;
  if (delivery.excusedFailures >= MOST_EXCUSED_FAILURES) return;
  // More failures in a row than this call can have made: others fail too.
  const isDown = call.dependency!.isDown(Math.max(call.attempts, maxAttempts));
  if (!isDown || !mayWait(call, delivery)) return;
  delivery.excusedFailures++;
  call.leftovers.excusedAttempts++;
}

async function awaitAdmission(
  call: Call,
  failure: Failure,
  retryAfterMs: number,
): Promise<StopReason | undefined> {
  const usedMs = now() - call.startedAt;
  // `totalTimeout` stands still meanwhile.
  call.startedAt = Infinity;
  const stopped = await (failure.refused && !call.failover
    ? waitInLine(call, retryAfterMs)
    : wait(call, now() + lookAfterMs(call, retryAfterMs)));
  call.startedAt = now() - usedMs;
  return stopped;
}

function waitInLine(call: Call, retryAfterMs: number): Promise<StopReason | undefined> {
  const dependency = call.dependency!;
  const wouldBeAdmitted = (): boolean => dependency.expectedWaitMs(call) < Infinity;
  return wait(call, Infinity, undefined, (done) =>
    dependency.backlog.join({ wouldBeAdmitted, wake: () => done() }, retryAfterMs),
  );
}

/** Spread out, so that those who were turned away together do not all come back together. */
function lookAfterMs({ attempts, tries }: Call, retryAfterMs: number): number {
  const { least, most } = LOOK_AFTER_MS;
  const ms = Math.max(retryAfterMs, least * Math.max(1, attempts - tries));
  return Math.min(ms, most) * (1 + Math.random() / 4);
}
