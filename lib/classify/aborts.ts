import { field, textField } from './field.js';
import { words, type Row } from './row.js';

// Clients report a signal that timed out as they do a caller's abort. Only its reason differs.

const TIMEOUTS = new Set(words('TimeoutError AttemptTimeoutError DeadlineExceededError'));

/** Whether an error is that of an aborted signal, and if so who aborted it. */
export function abortedBy(error: unknown, row: Row | undefined): 'caller' | 'timeout' | undefined {
  const cause = field(error, 'cause');
  if (!row?.aborted && cause === undefined) return undefined;
  const reason = field(signalOf(error), 'reason');
  // Octokit reports `abort(reason)` as a failed request, and gaxios wraps an AbortError without it.
  const wrapsAbort =
    reason !== undefined && (cause === reason || field(cause, 'name') === 'AbortError');
  if (!row?.aborted && !wrapsAbort) return undefined;
  return isTimeout(reason ?? cause) ? 'timeout' : 'caller';
}

export function isTimeout(error: unknown): boolean {
  return TIMEOUTS.has(textField(error, 'name'));
}

function signalOf(error: unknown): unknown {
  // axios and gaxios, got, Octokit
  const request =
    field(error, 'config') ?? field(error, 'options') ?? field(field(error, 'request'), 'request');
  return field(request, 'signal');
}
