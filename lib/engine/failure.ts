import { errorsWithin } from '../classify/causes.js';
import { classify, type Classification } from '../classify/classify.js';
import type { Matcher } from '../classify/matcher.js';
import type { Feedback, Scope } from '../context/scope.js';
import { mayHaveStrayed, traceFailure, type Cause } from '../context/writes/borrowed.js';
import { beginWrite } from '../context/writes/write.js';
import { AttemptTimeoutError, RefusalError } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import type { Policy, Rule } from '../policy/policy.js';
import { shared } from '../settings/shared.js';
import { refusePromise } from '../settings/user-function.js';
import type { Attempt } from './attempt.js';
import type { Plan } from './plan.js';
import { isResponse } from './responses.js';

/** The rule of an error that is retried as the policy says. */
const BY_POLICY: Rule = { when: [] };

/** Refusals that have raised the flag. A caller who shares the refused call's promise has no other word of it. */
const flaggedRefusals = shared('flagged-refusals', () => new WeakSet<object>());

/** A way in which a call has not succeeded. */
export class Failure {
  /** Why the call must stop, if that is the engine's doing: a deadline, a cancellation, a refusal. */
  forced: StopReason | undefined = undefined;
  /** The caller's cancellation or short deadline caused it, so it says nothing of the dependency. */
  causedByCaller = false;
  /** The host that has failed, where that is known. */
  host: string | undefined = undefined;
  /** Set by a stream, which has to know at once whether its first value will be retried. */
  decision?: StopReason | number;
  /** Its write was harmless, but until `strays.ts` has looked, the attempt may have had others. */
  doubt?: { attempt: Attempt; since: number; borrowed: boolean; lookedInto?: true };
  /** The attempt's number, or 0 if the method did not run. */
  readonly attempt: number;
  /** Copied, so that a call which waits for long does not keep its whole attempt. */
  readonly feedback: Feedback | undefined = undefined;

  constructor(
    /** What was thrown, or the result that is to be retried. */
    readonly value: unknown,
    readonly returned: boolean,
    readonly classification: Classification,
    /** How it is retried. Undefined if it is not retryable. */
    readonly rule: Rule | undefined,
    attempt: Attempt | undefined,
  ) {
    this.attempt = attempt?.number ?? 0;
    if (!attempt?.flagged && !attempt?.lastResponse) return;
    const { flagged, retryAfterMs, lastResponse } = attempt;
    this.feedback = { flagged, retryAfterMs, lastResponse };
  }

  /** A gate turned this very call away, and not one nested in it. */
  get refused(): boolean {
    const { forced, value } = this;
    return forced !== undefined && value instanceof RefusalError && forced === value.reason;
  }

  force(reason: StopReason): this {
    this.forced = reason;
    if (this.decision !== undefined) this.decision = reason;
    return this;
  }

  /** A server that forbids a retry of a 401 cannot know that `onRetry` fetches a new token. */
  get vetoed(): boolean {
    const { value, classification, rule } = this;
    const isNamed = (each: Matcher): boolean =>
      each.namesStatus && each.matches(value, classification);
    return classification.vetoed && rule !== undefined && !rule.when.some(isNamed);
  }

  get flagged(): boolean {
    return this.classification.flagged || this.feedback?.flagged === true;
  }
}

export function forcedFailure(reason: StopReason, error: unknown, attempt?: Attempt): Failure {
  const rule = reason === 'notRetryable' ? undefined : BY_POLICY;
  return new Failure(error, false, classify(error), rule, attempt).force(reason);
}

export function noteFlagOn(error: unknown): void {
  if (error instanceof RefusalError) flaggedRefusals.add(error);
}

/** Judges an error together with the failed response that caused it, if its scope saw one. */
export function classifyIn({ lastResponse }: Scope, error: unknown): Classification {
  if (!lastResponse?.failed) return classify(error);
  const { signals, keyInUse } = lastResponse;
  // An error that has the response's status is no guess, however late it is thrown.
  const own = lastResponse.explains(error) ? undefined : classify(error);
  if (own && (own.status === undefined || own.status !== signals.status)) return own;
  const classification = classify(error, signals);
  return keyInUse && classification.status === 409
    ? { ...classification, kind: 'transient' }
    : classification;
}

export function assessError(plan: Plan, error: unknown, attempt: Attempt): Failure {
  const refusal = errorsWithin(error).find((each) => flaggedRefusals.has(each as object));
  if (refusal) attempt.raiseFlag((refusal as RefusalError).retryAfterMs);
  const cause = traceFailure(attempt, attempt.since, error);
  const classification = classifyIn(attempt, error);
  const rule = ruleFor(plan, error, classification, attempt);
  return withStrays(new Failure(error, false, classification, rule, attempt), attempt, cause);
}

/** Keeps the attempt from being repeated if a write in another call's context may have been its own. */
function withStrays(failure: Failure, attempt: Attempt, cause: Cause | undefined): Failure {
  if (!failure.rule && failure.classification.kind !== 'transient') return failure;
  const { since } = attempt;
  if (cause?.harmless && failure.rule) failure.doubt = { attempt, since, borrowed: cause.borrowed };
  else if (mayHaveStrayed(attempt, since)) beginWrite(attempt, 'stray');
  return failure;
}

/** Undefined if the result is a success. With no `rule` it is one for its call, but not for its dependency. */
export function assessResult(plan: Plan, result: unknown, attempt: Attempt): Failure | undefined {
  const { retryOnResult } = plan.policy;
  if (retryOnResult === false) return undefined;
  try {
    const suspect = retryOnResult
      ? refusePromise(retryOnResult(result))
      : isResponse(result) && result.status >= 400;
    if (!suspect) return undefined;
  } catch (fault) {
    if (retryOnResult) plan.reportFault('retryOnResult', fault);
    return undefined;
  }
  const cause = traceFailure(attempt, attempt.since, result);
  const classification = isResponse(result) ? classifyIn(attempt, result) : classify(result);
  const rule = retryOnResult ? BY_POLICY : ruleFor(plan, result, classification, attempt);
  if (!rule && classification.kind !== 'transient') return undefined;
  return withStrays(new Failure(result, true, classification, rule, attempt), attempt, cause);
}

function ruleFor(
  plan: Plan,
  error: unknown,
  classification: Classification,
  attempt: Attempt,
): Rule | undefined {
  let option: 'neverRetryOn' | 'retryOn' = 'neverRetryOn';
  try {
    if (plan.policy.neverRetryOn.some((never) => never.matches(error, classification)))
      return undefined;
    option = 'retryOn';
    return firstRule(plan.policy, error, classification, attempt);
  } catch (fault) {
    plan.reportFault(option, fault);
    return undefined;
  }
}

function firstRule(
  policy: Policy,
  error: unknown,
  classification: Classification,
  attempt: Attempt,
): Rule | undefined {
  // A repeat inside a dead transaction can commit half of its work.
  const ownsTransaction = attempt.traffic?.ownsFailure || policy.retryAt === 'here';
  const mustBeNamed = classification.kind === 'conflict' && !ownsTransaction;
  if (!policy.retryOn)
    return mustBeNamed || classification.kind === 'permanent' ? undefined : BY_POLICY;
  const matches = (matcher: Matcher): boolean =>
    (matcher.namesConflict || !mustBeNamed) && matcher.matches(error, classification);
  const rule = policy.retryOn.find(({ when }) => when.some(matches));
  return rule ?? (error instanceof AttemptTimeoutError ? BY_POLICY : undefined);
}
