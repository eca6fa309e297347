import type { Admission } from '../protection/dependency.js';
import { admit, awaitTurn, startAttempt } from './start-attempt.js';
import { backOff } from './back-off.js';
import type { Call } from './call.js';
import { chooseDependency } from './choose-dependency.js';
import { decide } from './decision.js';
import { Failure } from './failure.js';
import { hedge } from './hedging.js';
import { failOver, pay, refund } from './payment.js';
import { discard } from './responses.js';
import { keepFailure, runAttempt, type OnFailure } from './run-attempt.js';
import { stop } from './stop.js';

/** Makes the call. Most succeed at once, so the loop begins at the first failure. */
export function run(call: Call, elapsedMs: number = 0): Promise<unknown> {
  call.open(elapsedMs);
  if (!chooseDependency(call)) return retry(call, call.failure!);
  call.batch = call.dependency!.budget?.noteCall();
  return attempt(call, retry);
}

/** The retry loop: decide, wait, pay, attempt, and again. */
async function retry(call: Call, failure: Failure): Promise<unknown> {
  for (;;) {
    call.failure = failure;
    const decision = failure.decision ?? call.supervisor?.holdBack(call) ?? decide(call, failure);
    if (typeof decision === 'string') return stop(call, decision);

    const obstacle =
      (await (typeof decision === 'number' ? backOff(call, decision) : decision)) ??
      (await pay(call));
    if (obstacle) return stop(call, obstacle);

    const outcome = await attempt(call, keepFailure);
    refund(call);
    if (failure.returned && outcome !== failure) discard(failure.value);
    if (!(outcome instanceof Failure)) return outcome;
    failure = outcome;
  }
}

/** Passes the gates and runs the method. Gives its value, or what `onFailure` makes of its failure. */
function attempt(call: Call, onFailure: OnFailure): Promise<unknown> {
  const admission = admit(call);
  if (admission instanceof Failure) return Promise.resolve(notAdmitted(call, admission, onFailure));
  if (!admission?.queued) return start(call, admission, onFailure);
  return awaitTurn(
    call,
    admission,
    () => start(call, admission, onFailure),
    (_, failure) => notAdmitted(call, failure, onFailure),
  );
}

function notAdmitted(call: Call, failure: Failure, onFailure: OnFailure): unknown {
  return failure.refused && failOver(call) ? attempt(call, onFailure) : onFailure(call, failure);
}

function start(
  call: Call,
  admission: Admission | undefined,
  onFailure: OnFailure,
): Promise<unknown> {
  const run = call.plan.policy.hedge ? hedge : runAttempt;
  return run(call, startAttempt(call, admission), onFailure);
}
