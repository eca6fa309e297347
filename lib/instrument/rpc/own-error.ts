import { responseOf, statusOf } from '../../classify/exchange.js';
import { isObject, numberField, textField } from '../../classify/field.js';
import { hasBrand } from '../../errors/brand.js';

/** What a caller may be told of one of this library's errors. */
export interface OwnError {
  statusCode: number;
  message: string;
  /** That of a refusal or of an `IdempotencyError`. */
  reason: string | undefined;
  retryAfterMs: number | undefined;
}

export function ownErrorOf(error: unknown): OwnError | undefined {
  if (!isObject(error)) return undefined;
  if (!hasBrand(error, 'RetryError') && !hasBrand(error, 'IdempotencyError')) return undefined;
  const statusCode = statusOf(error)!;
  const waitMs = numberField(error, 'retryAfterMs') ?? responseOf(error, statusCode)?.retryAfterMs;
  return {
    statusCode,
    message: textField(error, 'message'),
    reason: textField(error, 'reason') || undefined,
    retryAfterMs: Number.isFinite(waitMs) ? Math.ceil(waitMs!) : undefined,
  };
}
