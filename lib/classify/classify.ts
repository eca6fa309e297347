import { isTimeout } from './aborts.js';
import { chainsOf, type Chain } from './causes.js';
import { followsEarlierRequest, writeOf } from './exchange.js';
import { recognize, responseMeaning, type Meaning } from './recognize.js';
import type { ResponseSignals } from './response-signals.js';
import type { Row } from './row.js';
import { rowOf } from './table.js';
import { wasUnsent } from './unsent.js';
import type { Kind, ShownWrite, Classification } from './classification.js';

export type { Classification };

const NOTHING_KNOWN: Classification = Object.freeze({
  kind: 'unknown',
  status: undefined,
  retryAfterMs: undefined,
  flagged: false,
  vetoed: false,
  cancelled: false,
  timedOutDownstream: false,
  write: undefined,
});

/** Judges a thrown value or a returned Response. `lastResponse` is given only if it failed. */
export function classify(error: unknown, lastResponse?: ResponseSignals): Classification {
  const chains = chainsOf(error);
  if (chains.length === 1) return judge(chains[0], lastResponse);
  return chains.map((chain) => judge(chain, lastResponse)).reduce(sideBySide);
}

/** The error is known to be one that passes: a network fault, a timeout, throttling, a 5xx. */
export function isTransient(error: unknown): boolean {
  return classify(error).kind === 'transient';
}

/** The error has aborted a database transaction: a deadlock or a serialization failure. */
export function isTransactionConflict(error: unknown): boolean {
  return classify(error).kind === 'conflict';
}

/** Marks the two functions above, so that either build knows those of the other. */
export const TESTED_KIND = Symbol.for('nestjs-retryable.testedKind');
Object.defineProperty(isTransient, TESTED_KIND, { value: 'transient' });
Object.defineProperty(isTransactionConflict, TESTED_KIND, { value: 'conflict' });

/** The outermost meaning says whether to try again, and the innermost what really happened. */
function judge(chain: Chain, lastResponse: ResponseSignals | undefined): Classification {
  const rows = chain.map(rowOf);
  const write = chain.map(writeOf).find(Boolean);
  const own = chain
    .map((error, at) => recognize(error, rows[at]))
    .filter((meaning) => meaning !== undefined);
  // An error that names its request is about that one, whatever was answered before.
  const meanings = lastResponse && !write ? withLastResponse(own, lastResponse) : own;
  if (meanings.length === 0 && !write) return NOTHING_KNOWN;

  const wrote = rows.find((row) => row?.wrote !== undefined)?.wrote;
  const outermost = meanings.find(({ yieldsTo }) => yieldsTo !== 'cause') ?? meanings.at(0);
  // Wrapping a conflict in a 500 does not bring its transaction back.
  const conflict = meanings.some(({ kind }) => kind === 'conflict');
  const response = meanings.find((meaning) => meaning.response)?.response;
  const turnedAway = meanings.at(-1)?.turnedAway === true && !chain.some(followsEarlierRequest);
  const rpc = meanings.some((meaning) => meaning.unansweredRpc);
  const timedOutDownstream = meanings.some(
    ({ status, grpcStatus }) => status === 504 || grpcStatus === 'DEADLINE_EXCEEDED',
  );
  // An app that aborts on a timer of its own says so by what it wraps the abort in.
  const cancelled =
    meanings.find((meaning) => meaning.cancelled !== undefined)?.cancelled === true &&
    !(timedOutDownstream || outermost?.status === 408 || chain.some(isTimeout));
  const kind = cancelled ? 'permanent' : (outermost?.kind ?? 'unknown');
  return {
    kind: conflict && kind !== 'permanent' ? 'conflict' : kind,
    status: outermost?.status,
    cancelled,
    retryAfterMs: response?.retryAfterMs,
    flagged: response?.flagged ?? false,
    vetoed: response?.vetoed ?? false,
    timedOutDownstream,
    write:
      unansweredWrite(rpc, wrote) ?? (turnedAway || wasUnsent(chain, rows) ? undefined : write),
  };
}

function unansweredWrite(rpc: boolean, wrote: Row['wrote']): Classification['write'] {
  const kind = rpc ? 'rpc' : wrote;
  return kind ? { kind } : undefined;
}

function withLastResponse(meanings: Meaning[], lastResponse: ResponseSignals): Meaning[] {
  const last = responseMeaning(lastResponse);
  if (meanings.every(({ yieldsTo }) => yieldsTo === 'lastResponse')) return [last];
  // `throw new HttpException(text, response.status)` has the status, but has lost the headers.
  return meanings.map((meaning) =>
    meaning.status !== undefined && meaning.status === last.status && !meaning.response
      ? last
      : meaning,
  );
}

const PRECEDENCE: Kind[] = ['conflict', 'transient', 'unknown', 'permanent'];

/** Of failures side by side, one that may pass is worth a retry, and any can forbid it. */
function sideBySide(a: Classification, b: Classification): Classification {
  const { kind, status } = PRECEDENCE.indexOf(b.kind) < PRECEDENCE.indexOf(a.kind) ? b : a;
  return {
    kind,
    status,
    retryAfterMs: (b.retryAfterMs ?? -1) > (a.retryAfterMs ?? -1) ? b.retryAfterMs : a.retryAfterMs,
    flagged: a.flagged || b.flagged,
    vetoed: a.vetoed || b.vetoed,
    cancelled: a.cancelled && b.cancelled,
    timedOutDownstream: a.timedOutDownstream || b.timedOutDownstream,
    write: a.write && b.write ? bothWrites(a.write, b.write) : (a.write ?? b.write),
  };
}

function bothWrites(a: ShownWrite, b: ShownWrite): ShownWrite {
  const { kind } = b.kind === 'rpc' || a.kind === 'database' ? b : a;
  return {
    kind,
    key: a.key === b.key ? a.key : undefined,
    url: a.url === b.url ? a.url : undefined,
  };
}
