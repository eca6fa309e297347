import { createHash, randomUUID } from 'node:crypto';
import { describeExactly } from '../../serialization/fingerprint.js';
import type { Operation } from '../operation.js';
import { leftoversOf, type Scope } from '../scope.js';

// A job, or a method under an idempotency record, runs again after a crash. The keys that it hands
// out follow from its own, so that the second run sends the same ones as the first.

/** Past this many different calls in one run, keys are random. */
const MOST_CALLS = 100_000;
const MOST_GIVEN_BACK = 1000;

/** How often one call has been made in a run. A retry gives back the numbers of its failed attempt. */
interface Occurrences {
  count: number;
  givenBack: number[];
}

interface Run {
  readonly key: string;
  readonly calls: Map<string, Occurrences>;
}

const runs = new WeakMap<Operation, Run>();

/** The key of the call or request that `scope` is a run of. It is made on first use. */
export function keyOf({ operation, parent }: Scope): string {
  if (operation.idempotencyKey !== undefined) return operation.idempotencyKey;
  const { methodName, args } = operation;
  const owner = methodName === undefined ? undefined : ownerOfKeys(parent, false);
  const input = owner && describeExactly(args!);
  return (operation.idempotencyKey = input
    ? derive(owner, parent, methodName!, input)
    : randomUUID());
}

/** The queue drops a second job with this id or, if the first has finished, runs it under the same key. */
export function jobIdFor(scope: Scope | undefined, name: string, input: string): string {
  const owner = ownerOfKeys(scope, true);
  return owner ? derive(owner, scope, name, input) : randomUUID();
}

/** The nearest job or record, or failing that, if `orDeclared`, the outermost `idempotent: true` call. */
function ownerOfKeys(scope: Scope | undefined, orDeclared: boolean): Operation | undefined {
  let declared: Operation | undefined;
  for (let each = scope; each; each = each.parent) {
    const { operation } = each;
    if (operation.finished) continue;
    if (operation.keyKeptBy === 'all') return operation;
    if (orDeclared && operation.idempotent) declared = operation;
  }
  return declared;
}

function derive(owner: Operation, scope: Scope | undefined, name: string, input: string): string {
  const run = runs.get(owner) ?? { key: owner.idempotencyKey ?? randomUUID(), calls: new Map() };
  runs.set(owner, run);
  const call = uuidOf(JSON.stringify([run.key, name, input]));
  if (!run.calls.has(call) && run.calls.size >= MOST_CALLS) return randomUUID();
  const occurrences: Occurrences = run.calls.get(call) ?? { count: 0, givenBack: [] };
  run.calls.set(call, occurrences);
  const nth = occurrences.givenBack.pop() ?? ++occurrences.count;
  // An endless consumer may make the same call for months.
  if (nth <= MOST_GIVEN_BACK) leftoversOf(scope)?.onRetry(() => occurrences.givenBack.push(nth));
  return uuidOf(`${call} ${nth}`);
}

/** Version 8, which is for UUIDs made in a way of one's own. */
function uuidOf(text: string): string {
  const hex = createHash('sha256').update(text).digest('hex');
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}
