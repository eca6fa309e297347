import { errorsWithin } from '../../classify/causes.js';
import type { Delivery } from '../../context/delivery.js';
import { operationsAround } from '../../context/scope.js';
import type { Call } from '../../engine/call.js';
import type { Failure } from '../../engine/failure.js';
import { wait } from '../../engine/wait.js';
import { RefusalError } from '../../errors/errors.js';
import type { StopReason } from '../../metrics/stop-reason.js';
import { now } from '../../time/clock.js';

// An event has no caller to try again later. To pass on a refusal would reject it, and then the next,
// as fast as the broker can send them. So its calls wait until they are admitted.

/** For what has no line to wait in. The wait grows with the number of looks. */
const LOOK_AFTER_MS = { least: 50, most: 1000 };
/** Two calls may each have the slot that the other waits for. One gives up if none comes free for this long. */
const DEADLOCK_AFTER_MS = 30_000;
/** Past this many, the message itself may be what keeps the circuit open. */
const MOST_EXCUSED_FAILURES = 20;

/** Waits out a refusal, and gives the reason if the call must stop instead. Undefined if it is not to be held. */
export function holdBack(
  call: Call,
  delivery: Delivery,
): Promise<StopReason | undefined> | undefined {
  if (!delivery.isEvent) return undefined;
  const failure = call.failure!;
  const refusal = errorsWithin(failure.value).find((each) => each instanceof RefusalError);
  if (!refusal && !delivery.turnedAway(failure.value)) return excuseOutage(call, failure, delivery);
  const retryAfterMs = refusal?.retryAfterMs ?? 0;
  // In a shutdown, a message that cannot come again is better off with its fallback than with a wait in vain.
  if (retryAfterMs > delivery.timeLeftMs && !delivery.mustLetGo) return undefined;
  if (!mayWait(call, delivery, refusal) || !delivery.hold()) return undefined;
  if (failure.attempt > 0) call.leftovers.excusedAttempts++;
  return awaitAdmission(call, refusal);
}

/** A call beneath the handler passes its refusal up, if a wait in that place would do harm. */
function mayWait(call: Call, delivery: Delivery, refusal?: RefusalError): boolean {
  if (delivery.isHandler(call.method)) return true;
  if (call.above!.deadline < Infinity) return false;
  if (mayDeadlock(call, refusal) && (!hasLine(call) || isWithinOwnDependency(call))) return false;
  // A fallback on the way says that the message can do without this call.
  let between: Partial<Call> = call;
  for (let scope = call.above; scope && !delivery.isHandler(between.method); scope = scope.above) {
    if (between.plan?.policy.fallback && !between.fellBack) return false;
    between = scope.operation as Partial<Call>;
  }
  return true;
}

/** It needs a slot, while an attempt above it may have one that others need. */
function mayDeadlock(call: Call, refusal: RefusalError | undefined): boolean {
  return refusal?.reason === 'bulkheadFull' && call.admissionsAbove().length > 0;
}

function isWithinOwnDependency({ parent, dependency }: Call): boolean {
  return operationsAround(parent).some((each) => (each as Partial<Call>).dependency === dependency);
}

/** Whether it was its own, and only, dependency that refused. */
function hasLine({ failure, failover }: Call): boolean {
  return failure!.refused && !failover;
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

async function awaitAdmission(call: Call, refusal?: RefusalError): Promise<StopReason | undefined> {
  const usedMs = now() - call.startedAt;
  // `totalTimeout` stands still meanwhile.
  call.startedAt = Infinity;
  const stopped = await (hasLine(call)
    ? waitInLine(call, refusal)
    : wait(call, now() + lookAfterMs(++call.leftovers.looks, refusal?.retryAfterMs)));
  call.startedAt = now() - usedMs;
  return stopped;
}

async function waitInLine(call: Call, refusal?: RefusalError): Promise<StopReason | undefined> {
  const dependency = call.dependency!;
  const wouldBeAdmitted = (): boolean => dependency.expectedWaitMs(call) < Infinity;
  const { backlog } = dependency;
  const { releases } = backlog;
  const until = mayDeadlock(call, refusal) ? now() + DEADLOCK_AFTER_MS : Infinity;
  const stopped = await wait(call, until, 'bulkheadFull', (done) =>
    backlog.join({ wouldBeAdmitted, wake: () => done() }, refusal?.retryAfterMs),
  );
  return stopped === 'bulkheadFull' && backlog.releases > releases ? undefined : stopped;
}

/** Spread out, so that those who were turned away together do not all come back together. */
function lookAfterMs(looks: number, retryAfterMs: number = 0): number {
  const { least, most } = LOOK_AFTER_MS;
  const ms = Math.max(retryAfterMs, least * looks);
  return Math.min(ms, most) * (1 + Math.random() / 4);
}
