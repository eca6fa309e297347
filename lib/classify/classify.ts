import { errorsWithin } from './causes.js';
import { followsEarlierRequest, statusKind, writeOf } from './exchange.js';
import { recognize, type Finding } from './recognize.js';
import { wasTurnedAway, type ResponseSignals } from './response-signals.js';
import { neverConnected } from './unsent.js';
import type { Verdict } from './verdict.js';

export type { Verdict };

const NOTHING_KNOWN: Verdict = Object.freeze({
  kind: 'unknown',
  status: undefined,
  retryAfterMs: undefined,
  flagged: false,
  vetoed: false,
  timedOutDownstream: false,
  noEffect: false,
  write: undefined,
});

/** Judges a thrown value or a returned Response. `lastResponse` is given only if it failed. */
export function classify(error: unknown, lastResponse?: ResponseSignals): Verdict {
  const errors = errorsWithin(error);
  const findings = errors.map(recognize).filter((finding) => finding !== undefined);
  const write = errors.map(writeOf).find(Boolean);
  if (findings.length === 0 && !lastResponse && !write) return NOTHING_KNOWN;

  const deciding: Finding = findings.find((finding) => !finding.tentative) ??
    (lastResponse?.status === undefined
      ? findings[0]
      : {
          kind: statusKind(lastResponse.status, lastResponse.retryAfterMs),
          status: lastResponse.status,
          response: lastResponse,
        }) ?? { kind: 'unknown' };
  const response = deciding.response ?? findings.find((finding) => finding.response)?.response;
  const conflict =
    deciding.kind !== 'permanent' && findings.some(({ kind }) => kind === 'conflict');
  const turnedAway = response !== undefined && wasTurnedAway(response);
  const noEffect =
    conflict ||
    neverConnected(error) ||
    ((turnedAway || deciding.declined === true) &&
      !response?.flagged &&
      !errors.some(followsEarlierRequest));
  const rpc = findings.some((finding) => finding.unansweredRpc);
  return {
    kind: conflict ? 'conflict' : deciding.kind,
    status: deciding.status,
    retryAfterMs: response?.retryAfterMs,
    flagged: response?.flagged ?? false,
    vetoed: response?.vetoed ?? false,
    timedOutDownstream: findings
      .concat(deciding)
      .some((f) => f.status === 504 || f.grpcStatus === 'DEADLINE_EXCEEDED'),
    noEffect,
    write: rpc ? { key: undefined, rpc } : noEffect ? undefined : write,
  };
}

/** The error is known to be one that passes: a network fault, a timeout, throttling, a 5xx. */
export function isTransient(error: unknown): boolean {
  return classify(error).kind === 'transient';
}

/** The error has aborted a database transaction: a deadlock or a serialization failure. */
export function isTransactionConflict(error: unknown): boolean {
  return classify(error).kind === 'conflict';
}
