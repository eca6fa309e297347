export const STOP_REASONS = [
  'exhausted',
  'notRetryable',
  'retryNotAllowed',
  'deadline',
  'budget',
  'unsafeWrite',
  'retryAfterTooLong',
  'circuitOpen',
  'rateLimited',
  'bulkheadFull',
  'cancelled',
] as const;

/** Why a call ended without success. */
export type StopReason = (typeof STOP_REASONS)[number];
