import type { Delivery } from '../context/delivery.js';
import { currentScope, operationsAround } from '../context/scope.js';
import { hasWritten } from '../context/writes/write-log.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotentMethod } from './idempotent-method.js';
import type { RecordScope } from './record-scope.js';
import type { Result } from './run-claimed.js';

// What is different when the `@Idempotent` method runs for a broker's message.

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 1000;
const PASSING: readonly string[] = ['inProgress', 'storeUnavailable'];

/** The message that is being handled, if `method` is its handler. */
export function deliveryTo({ site }: IdempotentMethod): Delivery | undefined {
  const delivery = currentScope()?.bounds.delivery;
  return delivery?.isHandler(site.method) ? delivery : undefined;
}

/**
 * An event has no caller to come back later, and the run ahead of it may fail or be dead. So it waits
 * for its turn, and then gives what `open` does.
 */
export async function awaitTurn<T>(
  method: IdempotentMethod,
  first: unknown,
  open: () => Promise<T>,
): Promise<T> {
  const scope = currentScope();
  const delivery = scope?.bounds.delivery;
  // The run ahead of a method that calls itself may be its own.
  const isNested = operationsAround(scope).some(
    (each) => (each as RecordScope).claimedFor === method,
  );
  if (!delivery?.isEvent || isNested) throw first;
  // A `@Retryable` above does the waiting, which would otherwise run into its timeout or take up its slot.
  const isAttempt = deliveryTo(method) && scope!.operation.attempts !== undefined;
  const waitsAbove = isAttempt || scope!.deadline < Infinity;
  let error = first;
  for (let ms = FIRST_PAUSE_MS; ; ms = Math.min(ms * 2, LONGEST_PAUSE_MS)) {
    if (!(error instanceof IdempotencyError && PASSING.includes(error.reason))) throw error;
    delivery.turnAway(error);
    if (waitsAbove || delivery.over || !(await delivery.pause(ms))) throw error;
    try {
      return await open();
    } catch (next) {
      error = next;
    }
  }
}

/** Whether the handler has returned, and is yet to say what that means by an ack or a nack. */
export function isUndecided(delivery: Delivery, { failed }: Result): boolean {
  const { settlesItself, settlement, recalled, comesAgain } = delivery;
  return settlesItself && !(failed || settlement || recalled || comesAgain);
}

/** A run whose message was sent back has failed, even if it returned. Its next delivery is no duplicate. */
export function resultFor(delivery: Delivery, result: Result, scope: RecordScope): Result {
  const { settlement, comesAgain, settlesItself, recalled } = delivery;
  const wasNacked = comesAgain || settlement === 'rejected';
  const isUnknown = settlesItself && recalled && !settlement;
  if (!hasWritten(scope)) return wasNacked || isUnknown ? { ...result, retryable: true } : result;
  if (result.failed || !wasNacked) return result;
  const value = new Error('An earlier delivery of this message was nacked after it had written');
  return { failed: true, value, retryable: false, unsafeWrite: true };
}
