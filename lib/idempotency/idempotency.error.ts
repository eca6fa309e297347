import { HttpException } from '@nestjs/common';

const STATUSES = {
  keyMissing: 400,
  keyMalformed: 400,
  inputTooDeep: 400,
  inProgress: 409,
  resultNotStored: 410,
  keyReused: 422,
  storeUnavailable: 503,
  unreadableRecord: 503,
  leaseLost: 503,
};

export type IdempotencyErrorReason = keyof typeof STATUSES;

const BRAND = Symbol.for('nestjs-retryable.IdempotencyError');

/** Why a call was neither run nor replayed. Clients see the message, so it names nothing internal. */
export class IdempotencyError extends HttpException {
  /** Where a client's error keeps them, so that a `@Retryable` in this process waits as well. */
  readonly headers: Readonly<Record<string, string>>;

  constructor(
    readonly reason: IdempotencyErrorReason,
    message: string,
  ) {
    const statusCode = STATUSES[reason];
    super({ statusCode, message, reason }, statusCode);
    this.name = 'IdempotencyError';
    this.headers = statusCode === 409 || statusCode === 503 ? { 'retry-after': '1' } : {};
  }

  /** Holds across the ESM and CommonJS builds, which can both be loaded in one process. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    return typeof value === 'object' && value !== null && BRAND in value;
  }
}

Object.defineProperty(IdempotencyError.prototype, BRAND, { value: true });
