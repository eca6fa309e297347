import type { ErrorSummary } from '../../classify/summary.js';
import type { RefusalReason } from '../../errors/errors.js';
import type { CallStopped, RetryEvent, RetryScheduled } from '../../metrics/events.js';
import type { StopReason } from '../../metrics/stop-reason.js';
import { BUDGET_LOG } from '../../protection/budget/retry-budget.js';
import { GATES, REFUSALS, type DependencyChange } from '../../protection/gates.js';
import type { Line } from './line-ration.js';

/** Each has its own ration, so that a flood of retries cannot hide a circuit that opens. */
export type Topic = 'progress' | 'failures' | 'dependencies' | 'deadLetters';

const LEVELS = { progress: 'log', failures: 'warn', deadLetters: 'error' } as const;

const WHY_STOPPED: Record<StopReason, string> = {
  exhausted: 'no attempts are left',
  notRetryable: 'the error is not retryable',
  retryNotAllowed: 'a retry is not allowed here',
  deadline: 'no time is left',
  budget: 'the retry budget is spent',
  unsafeWrite: 'a repeat would not be safe',
  retryAfterTooLong: 'Retry-After is longer than maxRetryAfter',
  cancelled: 'it was cancelled',
  ...(Object.fromEntries(REFUSALS) as Record<RefusalReason, string>),
};

/** What the log says of an event, if anything. */
export function lineFor(event: RetryEvent): [Topic, Line] | undefined {
  if ('dependency' in event) return change(event);
  // `SharedLimitsModule` logs this itself, with the cause.
  if (event.type === 'sharing') return undefined;
  const subject = event.method;
  const reason = 'reason' in event ? event.reason : undefined;
  const line = (topic: keyof typeof LEVELS, kind: string, news: () => string): [Topic, Line] => [
    topic,
    { level: LEVELS[topic], kind, subject, reason, text: () => `${subject} ${news()}` },
  ];
  switch (event.type) {
    case 'retry':
      return event.overlongRetryAfterMs === undefined
        ? line('progress', 'retries', () => retry(event))
        : line('failures', 'long waits', () => retry(event));
    case 'hedge':
      return line('progress', 'hedges', () => `is slow; starting attempt ${event.attempt}`);
    case 'recovered':
      return line('progress', 'recoveries', () => `succeeded after ${event.attempts} attempts`);
    case 'stopped':
      return isOrdinary(event) ? undefined : line('failures', 'stopped calls', () => stop(event));
    case 'optionFailed':
      return line('failures', 'failed options', () => {
        return `has a faulty ${event.option} function, which failed with ${describe(event.error)}`;
      });
    case 'deadLetter':
      return line('deadLetters', 'dead letters', () => {
        const { jobId, attempts, error } = event;
        return `left the dead letter ${jobId}: ${reason} (attempts: ${attempts}, last error: ${describe(error)})`;
      });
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
  const log = type === 'budget' ? BUDGET_LOG : GATES.find((gate) => gate.stateKey === type)?.log;
  if (!log?.states[state]) return undefined;
  const [level, news] = log.states[state];
  const text = (): string => `The ${log.noun} of ${dependency} ${news}`;
  return ['dependencies', { level, kind: `${log.noun} changes`, subject: dependency, text }];
}

function describe({ name, code, status }: ErrorSummary): string {
  return [name, code, status].filter((part) => part !== undefined).join(' ');
}
