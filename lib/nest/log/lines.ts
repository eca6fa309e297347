import type { ErrorSummary } from '../../classify/summary.js';
import type {
  CallStopped,
  DeadLetterMade,
  RetryEvent,
  RetryScheduled,
} from '../../metrics/events.js';
import type { StopReason } from '../../metrics/stop-reason.js';
import type { DependencyChange } from '../../protection/dependency.js';
import type { Line } from './line-ration.js';

/** Each has its own ration, so that a flood of retries cannot hide a circuit that opens. */
export type Topic = 'progress' | 'failures' | 'dependencies' | 'deadLetters';

const WHY_STOPPED: Record<StopReason, string> = {
  exhausted: 'no attempts are left',
  notRetryable: 'the error is not retryable',
  retryNotAllowed: 'a retry is not allowed here',
  deadline: 'no time is left',
  budget: 'the retry budget is spent',
  unsafeWrite: 'a repeat would not be safe',
  retryAfterTooLong: 'Retry-After is longer than maxRetryAfter',
  circuitOpen: 'the circuit is open',
  rateLimited: 'the rate limit is reached',
  bulkheadFull: 'the bulkhead is full',
  cancelled: 'it was cancelled',
};

const CHANGES: Record<Exclude<DependencyChange['state'], 'halfOpen'>, [Line['level'], string]> = {
  open: ['warn', 'is open: calls are refused'],
  forcedOpen: ['warn', 'is forced open: calls are refused'],
  closed: ['log', 'is closed: calls go through'],
  exhausted: ['warn', 'is spent: retries wait or give up'],
  available: ['log', 'has recovered'],
};

/** What the log says of an event, if anything. */
export function lineFor(event: RetryEvent): [Topic, Line] | undefined {
  switch (event.type) {
    case 'retry':
      return event.overlongRetryAfterMs === undefined
        ? progress('retries', event.method, () => retry(event))
        : failure('long waits', event.method, () => retry(event));
    case 'hedge':
      return progress('hedges', event.method, () => `is slow; starting attempt ${event.attempt}`);
    case 'recovered':
      return progress(
        'recoveries',
        event.method,
        () => `succeeded after ${event.attempts} attempts`,
      );
    case 'stopped':
      return isOrdinary(event)
        ? undefined
        : failure('stopped calls', event.method, () => stop(event));
    case 'optionFailed':
      return failure(
        'failed options',
        event.method,
        () => `has a faulty ${event.option} function, which failed with ${describe(event.error)}`,
      );
    case 'breaker':
    case 'budget':
      return change(event);
    case 'deadLetter':
      return deadLetter(event);
  }
}

/** A 404 or a client that left would have ended the call the same way without us. */
function isOrdinary({ reason, attempts }: CallStopped): boolean {
  return (reason === 'notRetryable' || reason === 'cancelled') && attempts <= 1;
}

function retry({ attempt, error, waitMs, overlongRetryAfterMs: askedMs }: RetryScheduled): string {
  const why = askedMs
    ? `, since Retry-After asks for ${askedMs} ms, more than its policy's longest wait`
    : '';
  return `failed on attempt ${attempt} with ${describe(error)}; retrying in ${Math.round(waitMs)} ms${why}`;
}

function stop({ attempts, reason, error, fallback }: CallStopped): string {
  const when =
    attempts === 0 ? 'was not run' : `gave up after ${attempts} attempt${attempts > 1 ? 's' : ''}`;
  return `${when}: ${WHY_STOPPED[reason]} (${describe(error)})${fallback ? '; its fallback runs' : ''}`;
}

function change({ type, dependency, state }: DependencyChange): [Topic, Line] | undefined {
  if (state === 'halfOpen') return undefined;
  const [level, news] = CHANGES[state];
  const what = type === 'breaker' ? 'circuit' : 'retry budget';
  const text = (): string => `The ${what} of ${dependency} ${news}`;
  return ['dependencies', { level, kind: `${what} changes`, subject: dependency, text }];
}

function deadLetter({ method, jobId, attempts, reason, error }: DeadLetterMade): [Topic, Line] {
  const text = (): string =>
    `${method} left the dead letter ${jobId}: ${reason} (attempts: ${attempts}, last error: ${describe(error)})`;
  return ['deadLetters', { level: 'error', kind: 'dead letters', subject: method, text }];
}

function progress(kind: string, subject: string, news: () => string): [Topic, Line] {
  return ['progress', { level: 'log', kind, subject, text: () => `${subject} ${news()}` }];
}

function failure(kind: string, subject: string, news: () => string): [Topic, Line] {
  return ['failures', { level: 'warn', kind, subject, text: () => `${subject} ${news()}` }];
}

function describe({ name, code, status }: ErrorSummary): string {
  return [name, code, status].filter((part) => part !== undefined).join(' ');
}
