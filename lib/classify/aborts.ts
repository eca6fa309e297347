import { field, fieldAt, textField } from './field.js';
import { anyOf, words } from './tables.js';

// Clients report a signal that timed out as they do a caller's abort. Only its reason differs.

const ABORTS = new Set(
  words(`
    AbortError CallCancelledError APIUserAbortError RequestAbortedError
    ERR_CANCELED ABORT_ERR UND_ERR_ABORTED`),
);

/** For errors that leave `name` as 'Error'. The name of their class does not survive a minifier. */
const ABORT_MESSAGE = anyOf(
  /^Request was aborted\.$/, // OpenAI, Anthropic
  /^(?:The command was aborted$|Command aborted while waiting for a reply)/, // node-redis
);

/** Elasticsearch aborts a response that is too large, with the error of a caller's abort. */
const OWN_LIMIT = /^The content length \(/;

const TIMEOUTS = new Set(words('TimeoutError AttemptTimeoutError DeadlineExceededError'));

/** Whether an error is that of an aborted signal, and if so who aborted it. */
export function abortedBy(
  error: object,
  name: string,
  code: string,
  message: string,
): 'caller' | 'timeout' | undefined {
  const reason = field(signalOf(error), 'reason');
  // Octokit reports `abort(reason)` as a failed connection, in the reason's words.
  const isReason = message !== '' && message === textField(reason, 'message');
  // gaxios keeps the signal, and wraps an AbortError that has lost it.
  const wrapsAbort = reason !== undefined && fieldAt(error, 'cause', 'name') === 'AbortError';
  const aborted =
    ABORTS.has(name) || ABORTS.has(code) || ABORT_MESSAGE.test(message) || isReason || wrapsAbort;
  if (!aborted || OWN_LIMIT.test(message)) return undefined;
  return isTimeout(reason ?? field(error, 'cause')) ? 'timeout' : 'caller';
}

export function isTimeout(error: unknown): boolean {
  return TIMEOUTS.has(textField(error, 'name'));
}

function signalOf(error: object): unknown {
  return (
    fieldAt(error, 'config', 'signal') ?? // axios, gaxios
    fieldAt(error, 'options', 'signal') ?? // got
    fieldAt(error, 'request', 'request', 'signal') // Octokit
  );
}
