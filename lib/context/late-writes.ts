import { now } from '../time/clock.js';
import type { Operation } from './operation.js';
import { LAPSE_MS, type Scope } from './scope.js';
import type { Write } from './writes.js';

// When one branch of a `Promise.all` fails, the others run on. One of them can make its write after
// the retry has begun, too late to prevent the retry. So of the two attempts, only the first to
// write to a target may.

const MOST_TARGETS = 1000;

interface FirstWrite {
  readonly write: Write;
  readonly attempt: number;
  readonly at: number;
}

const targetsByCall = new WeakMap<Operation, Map<string, FirstWrite>>();

/** Gives an error, and retracts the write, if another attempt of its call has written to `target`. */
export function duplicateOf(
  write: Write,
  scope: Scope | undefined,
  target: string,
): Error | undefined {
  for (let each = scope; each; each = each.parent) {
    // A write in a running first attempt prevents the retry, so it need not be noted.
    if ((each.number === 1 && !each.ended) || !write.countsFor(each.operation)) continue;
    if (noteIfFirst(each, write, target)) continue;
    write.retract();
    return new Error('This write was not sent: another attempt of the same call has made it');
  }
  return undefined;
}

function noteIfFirst({ operation, number }: Scope, write: Write, target: string): boolean {
  let targets = targetsByCall.get(operation);
  const earlier = targets?.get(target);
  if (earlier?.write.countsFor(operation)) {
    return earlier.attempt === number || now() - earlier.at > LAPSE_MS;
  }
  if (!targets) targetsByCall.set(operation, (targets = new Map()));
  if (earlier || targets.size < MOST_TARGETS) {
    targets.set(target, { write, attempt: number, at: now() });
  }
  return true;
}
