import type { WriteKind } from '../../classify/classification.js';
import { now } from '../../time/clock.js';
import type { Operation } from '../operation.js';
import { refusalOfLateWrite } from '../refusal.js';
import { LAPSE_MS, type Scope } from '../scope.js';
import { WatchedWrite } from './watched-write.js';
import { WriteLog } from './write-log.js';
import type { Write } from './write.js';

// When one branch of a `Promise.all` fails, the others run on. One of them can make its write after
// the retry has begun, too late to prevent the retry. So of the two attempts, only the first to
// write to a target may.

const MOST_TARGETS = 1000;

interface FirstWriter {
  /** Its writes to the target that may have had an effect. */
  readonly log: WriteLog;
  readonly attempt: number;
  readonly at: number;
}

const targetsByCall = new WeakMap<Operation, Map<string, FirstWriter>>();

/** Begins a write to a store, a queue or a mail server, or gives the reason why it must not be sent. */
export function admitWrite(
  scope: Scope | undefined,
  kind: WriteKind,
  target: string,
): WatchedWrite | { reason: unknown } {
  const refusal = refusalOfLateWrite(scope);
  if (refusal) return refusal;
  const write = new WatchedWrite(scope, kind);
  const reason = duplicateOf(write, scope, `${kind} ${target}`);
  return reason ? { reason } : write;
}

/** Gives an error, and retracts the write, if another attempt of its call has written to `target`. */
export function duplicateOf(
  write: WatchedWrite,
  scope: Scope | undefined,
  target: string,
): Error | undefined {
  for (let each = scope; each; each = each.parent) {
    // A write in a running first attempt prevents the retry, so it need not be noted.
    if ((each.number === 1 && !each.ended) || !write.countsFor(each.operation)) continue;
    if (noteIfFirst(each, write, target)) continue;
    const error = new Error(
      'This write was not sent: another attempt of the same call has made it',
    );
    write.hadNoEffect(error);
    return error;
  }
  return undefined;
}

function noteIfFirst({ operation, number }: Scope, write: Write, target: string): boolean {
  const targets = targetsByCall.get(operation) ?? new Map<string, FirstWriter>();
  targetsByCall.set(operation, targets);
  let first = targets.get(target);
  if (first?.log.count && first.attempt !== number) return now() - first.at > LAPSE_MS;
  if (!first && targets.size >= MOST_TARGETS) return true;
  if (!first?.log.count) {
    targets.set(target, (first = { log: new WriteLog(operation), attempt: number, at: now() }));
  }
  write.enter(first.log);
  return true;
}

/** Gives an error, and ends the retry, if its key is not the one for which the retry was allowed. */
export function newKeyIn(write: WatchedWrite, scope: Scope, target: string): Error | undefined {
  if (write.key === undefined) return undefined;
  for (let each: Scope | undefined = scope; each; each = each.parent) {
    const { number, operation } = each;
    if (each.ended || !operation.args) continue;
    const admitted = operation.leftovers!.keys.admit(operation.args, write, target, number);
    if (admitted || !write.countsFor(operation)) continue;
    const reason = new Error('This request was not sent: an earlier attempt gave it another key');
    operation.leftovers!.refusedRetry = 'unsafeWrite';
    // It goes on counting, in place of the earlier write.
    write.failed();
    each.abort({ cause: 'cancelled', reason });
    return reason;
  }
  return undefined;
}
