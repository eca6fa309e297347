import { HttpException } from '@nestjs/common';
import { brand } from '../errors/brand.js';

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
}

brand(IdempotencyError, 'IdempotencyError');
