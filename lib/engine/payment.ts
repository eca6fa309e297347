import type { StopReason } from '../metrics/stop-reason.js';
import type { Account } from '../protection/dependency.js';
import { now } from '../time/clock.js';
import { sleep } from './back-off.js';
import type { Call } from './call.js';
import { budgetOf, chooseDependency } from './choose-dependency.js';
import { longestWaitForBudget, obstacleToAttempt } from './decision.js';
import { awaitStrays } from './strays.js';
import { wait } from './wait.js';

/** The least that an endless call waits before it asks again for a place in the budget's queue. */
const FULL_QUEUE_WAIT_MS = 1000;

/** Has the dependency's budget pay for a retry. Gives the reason if the call must stop instead. */
export function pay(call: Call): StopReason | Promise<StopReason | undefined> | undefined {
  const strays = awaitStrays(call);
  if (strays) return strays.then((stopped) => stopped ?? pay(call));
  const obstacle = obstacleToAttempt(call);
  if (obstacle) return obstacle;
  if (!chooseDependency(call)) return 'notRetryable';
  const budget = budgetOf(call, call.dependency!);
  if (budget && !budget.tryPay(call.batch)) return awaitBudget(call, budget);
  call.paidBy = budget;
  return undefined;
}

/** Moves an attempt that was refused to another dependency of the list, if one would admit it. */
export function failOver(call: Call): boolean {
  const { failover, dependency } = call;
  if (!failover) return false;
  return failover.passOver(dependency!.name, () => {
    if (!chooseDependency(call) || !failover.admits) return false;
    const budget = budgetOf(call, call.dependency!);
    if (budget?.tryPay(call.batch) === false) return false;
    refund(call);
    call.paidBy = budget;
    return true;
  });
}

/** Gives back what was paid for a retry that never started. */
export function refund(call: Call): void {
  call.paidBy?.refund();
  call.paidBy = undefined;
}

async function awaitBudget(call: Call, budget: Account): Promise<StopReason | undefined> {
  const longestMs = call.supervisor?.hold() ? Infinity : longestWaitForBudget(call);
  const whenDue = now() + longestMs <= call.ownDeadline ? 'budget' : 'deadline';
  do {
    let queued = false;
    const interrupted = await wait(call, call.ownDeadline, whenDue, (done) => {
      const paid = (): void => {
        call.paidBy = budget;
        done();
      };
      const leave = budget.wait(longestMs, call.batch, paid, () => done('budget'));
      queued = leave !== undefined;
      return leave ?? done(obstacleToAttempt(call));
    });
    if (queued || interrupted) return interrupted;
    if (longestMs < Infinity) return 'budget';
    const stopped = await sleep(call, Math.max(call.lastWaitMs!, FULL_QUEUE_WAIT_MS));
    if (stopped) return stopped;
  } while (!budget.tryPay(call.batch));
  call.paidBy = budget;
  return undefined;
}
