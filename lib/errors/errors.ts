import { brand } from './brand.js';

/**
 * The base of the timeout, cancellation, refusal and queue errors, for `@Catch(RetryError)`.
 * `status`, `statusCode` and `expose` are the http-errors signature, which Nest's built-in filter
 * answers with that status. Clients see the message, so it names nothing internal.
 */
export abstract class RetryError extends Error {
  readonly status: number;
  readonly expose = true;

  protected constructor(
    name: string,
    message: string,
    readonly statusCode: number,
  ) {
    super(message);
    this.name = name;
    this.status = statusCode;
  }
}

/** One attempt outlasted `attemptTimeout`. HTTP 504. */
export class AttemptTimeoutError extends RetryError {
  constructor(readonly timeoutMs: number) {
    super('AttemptTimeoutError', `The attempt timed out after ${timeoutMs} ms`, 504);
  }
}

/** The call outlasted `totalTimeout`, or the deadline that it inherited. HTTP 504. */
export class DeadlineExceededError extends RetryError {
  constructor() {
    super('DeadlineExceededError', 'The deadline was exceeded', 504);
  }
}

/** The call was cancelled before it had an error of its own to throw. HTTP 503. */
export class CallCancelledError extends RetryError {
  constructor() {
    super('CallCancelledError', 'The call was cancelled', 503);
  }
}

/** What ends work from outside, and the error with which it then fails. */
export interface Abort {
  readonly cause: 'deadline' | 'cancelled';
  readonly reason: unknown;
}

export function cancellation(): Abort {
  return { cause: 'cancelled', reason: new CallCancelledError() };
}

/** The list of gates, protection/gates.ts, adds a key for each gate. */
export interface RefusalReasons {}
export type RefusalReason = keyof RefusalReasons;

/** The method was not run, to protect its dependency. HTTP 503. */
export abstract class RefusalError extends RetryError {
  protected constructor(
    name: string,
    message: string,
    readonly reason: RefusalReason,
    readonly dependency: string,
    /** Milliseconds until a call may be admitted, where that is known. */
    readonly retryAfterMs: number | undefined,
  ) {
    super(name, message, 503);
  }
}

brand(RetryError, 'RetryError');
brand(AttemptTimeoutError, 'AttemptTimeoutError');
brand(DeadlineExceededError, 'DeadlineExceededError');
brand(CallCancelledError, 'CallCancelledError');
brand(RefusalError, 'RefusalError');
