import { errorsWithin } from '../../classify/causes.js';
import { statusOf } from '../../classify/exchange.js';
import { field, isObject, textField } from '../../classify/field.js';
import { AttemptTimeoutError } from '../../errors/errors.js';
import { now } from '../../time/clock.js';
import type { Scope } from '../scope.js';
import type { TracedWrite } from './method-writes.js';
import { latest, origins } from './watched-write.js';
import { beginWrite } from './write.js';

// p-limit 3, p-queue, Bottleneck and DataLoader run one caller's task in another's async context. The
// write then counts for the lender, while its real owner seems to have sent nothing. So a write is
// traced to its owner by its outcome: a failure by the error or response, a success by a call that
// succeeds with no write of its own. An attempt is not repeated while a stray may have been its own.
//
// `since` is always the time at which the attempt began.

/** Bottleneck passes a task's outcome on by a timer. */
const HANDED_ON_WITHIN_MS = 50;

/** What a failure shows of the write that caused it. */
export interface Cause {
  /** The write is harmless to repeat: it was turned away, or has the call's key. */
  readonly harmless: boolean;
  /** It was made in another's context. */
  readonly borrowed: boolean;
}

/** Null if the failure is that of a watched read, and undefined if no instrument has seen it. */
export function originOf(failure: unknown): TracedWrite | null | undefined {
  let origin: TracedWrite | null | undefined;
  for (const each of errorsWithin(failure)) {
    const parts = [
      each,
      field(each, 'response'), // got, ky
      field(each, 'headers'), // OpenAI, Anthropic, Stripe
      field(field(each, 'request'), 'res'), // axios
      field(field(each, '$response'), 'body'), // AWS
      field(each, 'errorResponse'), // MongoDB's bulk writes
    ];
    for (const part of parts) {
      const found = isObject(part) ? origins.get(part) : undefined;
      if (found && !found.retracted) return found;
      if (found !== undefined) origin ??= found;
    }
  }
  return origin;
}

/** Finds the write behind a failure, and enters it in `scope` if it was made elsewhere. */
export function traceFailure(scope: Scope, since: number, failure: unknown): Cause | undefined {
  const { operation } = scope;
  const origin = originOf(failure);
  // A call beneath has already entered what it had to.
  const inner = scope.lastError?.deref();
  const traced = inner !== undefined && errorsWithin(failure).includes(inner);
  const write = origin === undefined && !traced ? guessOrigin(scope, since, failure) : origin;
  if (!write) return undefined;
  if (traced || write.wasMadeFor(operation)) {
    // Those who share this call's promise have its word that a repeat is harmless.
    if (operation.idempotent && isObject(failure)) origins.set(failure, null);
    const harmless = !write.countsFor(operation) && (!traced || write.retracted);
    return { harmless, borrowed: !write.wasMadeFor(operation) };
  }
  if (write.response && !scope.lastResponse) scope.lastResponse = write.response;
  if (origin || write.retracted)
    write.ownerFound(isDoubtful(write) && (!!origin || awaited(scope, write)));
  else claim(scope, since, 'failed');
  const adopted = write.retracted ? undefined : beginWrite(scope, write.kind, write.key);
  const harmless = !adopted?.countsFor(operation);
  // For the log, which then gives the cure.
  if (!harmless) beginWrite(scope, 'stray', write.key);
  return { harmless, borrowed: true };
}

/** For `if (!res.ok) throw new Error()` in a borrowed context, which names no request. */
function guessOrigin(scope: Scope, since: number, failure: unknown): TracedWrite | undefined {
  const during = (write: TracedWrite | undefined): TracedWrite | undefined =>
    write && write.beganAt >= since ? write : undefined;
  const { lastResponse, operation } = scope;
  const [failed, turnedAway, anywhere] = [
    during(operation.methodWrites?.failed),
    during(operation.methodWrites?.turnedAway),
    during(latest.failed?.deref()),
  ];
  if (!(failed ?? turnedAway ?? anywhere) || failure instanceof AttemptTimeoutError) return;
  const status = statusOf(failure);
  const own = lastResponse?.failed ? lastResponse : undefined;
  if (own && (own.explains(failure) || own.signals.status === status))
    return origins.get(own) ?? undefined;
  if (status !== undefined && status === turnedAway?.response?.signals.status) return turnedAway;
  return failed ?? (anywhere && mayExplain(anywhere, scope, failure) ? anywhere : turnedAway);
}

/** For a write of another method, which may share a limiter with this one. */
function mayExplain(
  { stray, isFirst, response }: TracedWrite,
  { traffic }: Scope,
  failure: unknown,
): boolean {
  // Such as the `ECONNREFUSED` of a client that is not watched. A watched one's would have its origin.
  if (textField(failure, 'code') !== '') return false;
  if (stray || response?.explains(failure)) return true;
  return (
    !traffic &&
    (!isFirst || (response !== undefined && response.signals.status === statusOf(failure)))
  );
}

/** Enters the write behind a success if it was made elsewhere, since the calls around it may yet fail. */
export function traceSuccess(attempt: Scope, since: number, value: unknown): void {
  if (latest.beganAt < since) return;
  const origin = isObject(value) ? origins.get(value) : undefined;
  if (origin?.wasMadeFor(attempt.operation)) return origin.ownerFound(false);
  origin?.ownerFound(isDoubtful(origin));
  const write = origin ?? claim(attempt, since, 'done');
  const { hasLimiter, doubtAt } = attempt.operation.methodWrites!;
  // With requests of its own, it may have claimed the second write of an ordinary sibling.
  if (write && (origin || write.stray || hasLimiter || !attempt.traffic)) {
    if (!write.retracted) beginWrite(attempt, write.kind, write.key);
  } else if (!attempt.traffic && (hasLimiter || doubtAt >= since)) {
    // Its write may have been the first in the lender's context, ahead of the lender's own.
    beginWrite(attempt, 'stray');
  }
}

/** An attempt that has made no write of its own takes a doubtful one that has ended as it has. */
function claim(scope: Scope, since: number, outcome: 'done' | 'failed'): TracedWrite | undefined {
  const { operation } = scope;
  const method = operation.methodWrites;
  if (!method || method.doubtAt < since || operation.writes?.undoubted) return undefined;
  const write = method.doubtfulSince(since).find((each) => each.outcome === outcome);
  // A call may just have had nothing to write, so this proves a limiter only with all of its signs.
  write?.ownerFound(write.stray && write.follows && awaited(scope, write));
  return write;
}

/** A scope's first write may reach other calls with no limiter, by a promise that they share. */
function isDoubtful({ scope, stray, isFirst }: TracedWrite): boolean {
  return scope !== undefined && (stray || !isFirst);
}

/** The attempt has sent nothing itself, and ends just after the write has. */
function awaited({ traffic }: Scope, { endedAt }: TracedWrite): boolean {
  return !traffic && now() - endedAt <= HANDED_ON_WITHIN_MS;
}

/** For an attempt whose failure says nothing of a write: whether it may have one elsewhere. */
export function mayHaveStrayed({ operation, traffic }: Scope, since: number): boolean {
  const method = operation.methodWrites!;
  if (method.strayAt >= since) return true;
  if (method.doubtAt < since) return false;
  const { hasLimiter } = method;
  // One that sent nothing until another call's second POST had ended may have been waiting for that.
  const wasAwaited = ({ kind, endedAt }: TracedWrite): boolean =>
    kind === 'http' && traffic !== undefined && endedAt <= traffic.firstAt;
  return method.doubtfulSince(since).some((write) => hasLimiter || wasAwaited(write));
}

/** An attempt that times out with nothing sent may be in a limiter's queue, and yet have its turn. */
export function mayBeQueued({ operation, traffic }: Scope): boolean {
  return !traffic && operation.methodWrites!.open.size > 0;
}
