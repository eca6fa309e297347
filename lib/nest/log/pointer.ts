import type { DeadLetterReason } from '../../metrics/events.js';

/** The package ships its manual, so this is a path within `node_modules`. */
const PAGE = 'nestjs-retryable/docs/why-not-retried.md';

/** Ends a line about a call that stopped. Markdown gives a heading its anchor in lower case. */
export function pointerTo(reason: DeadLetterReason): string {
  return `See ${PAGE}#${reason.toLowerCase()}`;
}
