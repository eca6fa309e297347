import type { Account, Dependency } from '../protection/dependency.js';
import type { Call } from './call.js';
import { Failover } from './failover.js';
import { forcedFailure } from './failure.js';

/** False if the user's `dependency` function has thrown, which is then the call's failure unless it has one. */
export function chooseDependency(call: Call): boolean {
  const { plan, failover } = call;
  try {
    const pin = failover?.pin;
    const named = pin === undefined ? plan.dependencyOf(call.self, call.args) : plan.named(pin);
    call.dependency = failover || Array.isArray(named) ? chooseAmong(call, [named].flat()) : named;
    return true;
  } catch (fault) {
    call.failure ??= forcedFailure('notRetryable', fault);
    return false;
  }
}

function chooseAmong(call: Call, list: Dependency[]): Dependency {
  const canPay = (dependency: Dependency): boolean => budgetOf(call, dependency)?.canPay ?? true;
  return (call.failover ??= new Failover(call)).choose(list, canPay);
}

/** The account that is to pay for the next attempt. After a refusal, that is still the first, which is free. */
export function budgetOf(
  { tries, plan, failure, failover, supervisor }: Call,
  { budget }: Dependency,
): Account | undefined {
  const isFirst = tries === 0 && !supervisor?.excusedFailures;
  if (isFirst || !plan.runtime.budgetsEnabled || supervisor?.hurried) return undefined;
  // In a list, the host that has failed is another dependency's.
  return budget?.accountFor(failover ? undefined : failure?.host);
}
