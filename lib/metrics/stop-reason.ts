import { REFUSALS } from '../protection/gates.js';

export const STOP_REASONS = [
  'exhausted',
  'notRetryable',
  'retryNotAllowed',
  'deadline',
  'budget',
  'unsafeWrite',
  'retryAfterTooLong',
  ...REFUSALS.map(([reason]) => reason),
  'cancelled',
] as const;

/** Why a call ended without success. */
export type StopReason = (typeof STOP_REASONS)[number];
