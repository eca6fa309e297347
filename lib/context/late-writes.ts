import { now } from '../time/clock.js';
import type { Operation } from './operation.js';
import type { Scope } from './scope.js';
import type { Write } from './writes.js';

// When one branch of a `Promise.all` fails, the others run on. One of them can make its write after
// the retry has begun, too late to prevent the retry. So of the two attempts, only the first to
// write to a target may.

/** A pool or timer keeps its attempt's context for good, and must not be refused for good. */
const CLAIM_MS = 60_000;
const MOST_CLAIMS = 1000;

interface Claim {
  readonly write: Write;
  readonly attempt: number;
  readonly at: number;
}

const claimsByCall = new WeakMap<Operation, Map<string, Claim>>();

/** Gives an error, and retracts the write, if another attempt of its call has written to `target`. */
export function duplicateOf(
  write: Write,
  scope: Scope | undefined,
  target: string,
): Error | undefined {
  for (let each = scope; each; each = each.parent) {
    // A write in a running first attempt prevents the retry, so it needs no claim.
    if ((each.number === 1 && !each.ended) || !write.countsFor(each.operation)) continue;
    if (claim(each, write, target)) continue;
    write.retract();
    return new Error('This write was not sent: another attempt of the same call has made it');
  }
  return undefined;
}

function claim({ operation, number }: Scope, write: Write, target: string): boolean {
  let claims = claimsByCall.get(operation);
  const earlier = claims?.get(target);
  if (earlier?.write.countsFor(operation)) {
    return earlier.attempt === number || now() - earlier.at > CLAIM_MS;
  }
  if (!claims) claimsByCall.set(operation, (claims = new Map()));
  if (earlier || claims.size < MOST_CLAIMS)
    claims.set(target, { write, attempt: number, at: now() });
  return true;
}
