import { types } from 'node:util';
import { classify, type Verdict } from '../classify/classify.js';
import { field, isObject } from '../classify/field.js';
import type { Matcher } from '../classify/matcher.js';
import { AttemptTimeoutError } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Policy, Rule } from '../policy/policy.js';
import { refusePromise } from '../settings/user-function.js';
import type { Attempt } from './attempt.js';
import type { Plan } from './plan.js';
import type { Findings, Scope } from '../context/scope.js';

/** The rule of an error that is retried as the policy says. */
const BY_POLICY: Rule = { when: [] };

/** A way in which a call has not succeeded. */
export class Failure {
  /** The wait that followed it. */
  waitMs: number | undefined = undefined;
  /** Set if the call ended on it. */
  stoppedFor: StopReason | undefined = undefined;
  /** A caller's cancellation or short deadline caused it, so it says nothing about the dependency. */
  excused = false;
  /** Whether the method ran. The attempt itself is let go, as a call may wait for long. */
  readonly ran: boolean;
  readonly findings: Findings | undefined;

  constructor(
    /** What was thrown, or the result that is to be retried. */
    readonly value: unknown,
    readonly returned: boolean,
    readonly verdict: Verdict,
    /** How it is retried. Undefined if it is not retryable. */
    readonly rule: Rule | undefined,
    attempt: Attempt | undefined,
    /** Set if the engine itself failed the call: a deadline, a cancellation or a refusal. */
    readonly imposed?: StopReason,
  ) {
    this.ran = attempt !== undefined;
    this.findings = attempt?.findings;
  }
}

export function imposedFailure(reason: StopReason, error: unknown, attempt?: Attempt): Failure {
  const rule = reason === 'notRetryable' ? undefined : BY_POLICY;
  return new Failure(error, false, classify(error), rule, attempt, reason);
}

/** Judges an error together with the failed response that caused it, if its scope saw one. */
export function classifyIn({ lastResponse }: Scope, error: unknown): Verdict {
  if (!lastResponse?.failed) return classify(error);
  const { signals, justArrived, keyInUse } = lastResponse;
  // An error that has the response's status is no guess, however late it is thrown.
  const own = justArrived ? undefined : classify(error);
  if (own && (own.status === undefined || own.status !== signals.status)) return own;
  const verdict = classify(error, signals);
  return keyInUse && verdict.status === 409 ? { ...verdict, kind: 'transient' } : verdict;
}

export function assessError(plan: Plan, error: unknown, attempt: Attempt): Failure {
  const verdict = classifyIn(attempt, error);
  return failureOf(error, false, verdict, ruleFor(plan, error, verdict), attempt);
}

function failureOf(
  value: unknown,
  returned: boolean,
  verdict: Verdict,
  rule: Rule | undefined,
  attempt: Attempt,
): Failure {
  // A server that forbids a retry of a 401 cannot know that `onRetry` fetches a new token.
  const overruled =
    verdict.vetoed && rule?.when.some((each) => each.namesStatus && each.matches(value, verdict));
  return new Failure(
    value,
    returned,
    overruled ? { ...verdict, vetoed: false } : verdict,
    rule,
    attempt,
  );
}

/** Undefined if the result is a success. */
export function assessResult(plan: Plan, result: unknown, attempt: Attempt): Failure | undefined {
  const { retryOnResult } = plan.policy;
  if (retryOnResult === false) return undefined;
  try {
    const suspect = retryOnResult ? refusePromise(retryOnResult(result)) : isFailedResponse(result);
    if (!suspect) return undefined;
  } catch (fault) {
    if (retryOnResult) plan.reportFault('retryOnResult', fault);
    return undefined;
  }
  const verdict = isResponse(result) ? classifyIn(attempt, result) : classify(result);
  const rule = retryOnResult ? BY_POLICY : ruleFor(plan, result, verdict);
  return rule && failureOf(result, true, verdict, rule, attempt);
}

function ruleFor(plan: Plan, error: unknown, verdict: Verdict): Rule | undefined {
  let option: 'neverRetryOn' | 'retryOn' = 'neverRetryOn';
  try {
    if (plan.policy.neverRetryOn.some((never) => never.matches(error, verdict))) return undefined;
    option = 'retryOn';
    return firstRule(plan.policy, error, verdict);
  } catch (fault) {
    plan.reportFault(option, fault);
    return undefined;
  }
}

function firstRule(policy: Policy, error: unknown, verdict: Verdict): Rule | undefined {
  // A repeat inside a dead transaction can commit half of its work.
  const mustBeNamed = verdict.kind === 'conflict' && policy.retryAt !== 'here';
  if (!policy.retryOn) return mustBeNamed || verdict.kind === 'permanent' ? undefined : BY_POLICY;
  const matches = (matcher: Matcher): boolean =>
    (matcher.namesConflict || !mustBeNamed) && matcher.matches(error, verdict);
  const rule = policy.retryOn.find(({ when }) => when.some(matches));
  return rule ?? (error instanceof AttemptTimeoutError ? BY_POLICY : undefined);
}

/** By its tag, which also holds for undici's own class and does not load fetch. */
function isResponse(value: unknown): value is Response {
  return (
    typeof value === 'object' &&
    value !== null &&
    (value as { [Symbol.toStringTag]?: unknown })[Symbol.toStringTag] === 'Response'
  );
}

function isFailedResponse(value: unknown): boolean {
  return isResponse(value) && value.status >= 400;
}

/** Frees the connection of a result that nobody will read. */
export function discard(result: unknown): void {
  try {
    if (isResponse(result)) result.body?.cancel().catch(() => {});
  } catch {
    // It only looked like a Response.
  }
}

/** Whether a caller who catches `error` can reach no response through it, as through a client's error. */
export function holdsNothing(error: unknown): boolean {
  if (!isObject(error)) return true;
  const isPlain = types.isNativeError(error) && error.constructor.name === 'Error';
  return isPlain && !Object.getOwnPropertyNames(error).some((key) => isObject(field(error, key)));
}
