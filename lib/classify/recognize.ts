import { hasBrand } from '../errors/brand.js';
import { abortedBy } from './aborts.js';
import { responseOf, statusKind, statusOf } from './exchange.js';
import { field, isObject, numberField, textField } from './field.js';
import { readResponseSignals, wasTurnedAway, type ResponseSignals } from './response-signals.js';
import { words, type Row } from './row.js';
import {
  grpcKind,
  grpcProgress,
  grpcStatusOf,
  isCancelledGrpcCall,
  isDroppedMessage,
} from './rpc.js';
import type { Kind } from './classification.js';

/** What one error says by itself, leaving its causes aside. */
export interface Meaning extends Pick<Row, 'kind' | 'yieldsTo'> {
  status?: number;
  grpcStatus?: string;
  /** What the other side sent with its answer. */
  response?: ResponseSignals;
  /** Throttled or refused before any work began. */
  turnedAway?: boolean;
  unansweredRpc?: boolean;
  /** False for an abort that a timeout caused. */
  cancelled?: boolean;
}

const OWN_TIMEOUTS = new Set(words('AttemptTimeoutError DeadlineExceededError'));

const NO_SIGNALS: ResponseSignals = {
  status: undefined,
  retryAfterMs: undefined,
  flagged: false,
  vetoed: false,
};

/** `row` is the error's row in the tables, if it has one. */
export function recognize(error: unknown, row: Row | undefined): Meaning | undefined {
  if (!isObject(error)) return row;
  const special = ownError(error) ?? abort(error, row) ?? rpc(error);
  if (special) return special;
  const status = statusOf(error);
  if (status === undefined) return row;
  // An app's own LimitExceededException has the name of AWS's only by chance.
  const deciding = row?.beatsStatus && !isHttpException(error) ? row : undefined;
  if (status >= 400) return failedResponse(error, status, deciding);
  // An error may carry a good response that something else then cut short.
  return row ?? { kind: 'permanent', status };
}

/** A failed response, as the meaning of an error that says nothing itself. */
export function responseMeaning(response: ResponseSignals): Meaning {
  const { status } = response;
  return { kind: responseKind(response), status, response, turnedAway: wasTurnedAway(response) };
}

function responseKind({ status, retryAfterMs, invited }: ResponseSignals): Kind {
  if (invited) return 'transient';
  return status === undefined ? 'unknown' : statusKind(status, retryAfterMs);
}

/** The `status` of these is meant for our own clients; no dependency sent it. */
function ownError(error: object): Meaning | undefined {
  const name = textField(error, 'name');
  if (OWN_TIMEOUTS.has(name)) return { kind: 'transient' };
  if (!hasBrand(error, 'RefusalError')) return undefined;
  const wait = numberField(error, 'retryAfterMs');
  const retryAfterMs = Number.isFinite(wait) ? wait : undefined;
  return { kind: 'transient', turnedAway: true, response: { ...NO_SIGNALS, retryAfterMs } };
}

function abort(error: object, row: Row | undefined): Meaning | undefined {
  const by = abortedBy(error, row);
  if (by === 'caller') return { kind: 'permanent', cancelled: true };
  return by && { kind: 'transient', cancelled: false };
}

function rpc(error: object): Meaning | undefined {
  if (isDroppedMessage(error)) return { kind: 'transient', unansweredRpc: true };
  const grpcStatus = grpcStatusOf(error);
  if (grpcStatus === undefined) return undefined;
  const response = readResponseSignals(undefined, field(error, 'metadata'));
  const kind = response.invited ? 'transient' : grpcKind(error, grpcStatus);
  const unansweredRpc = grpcProgress(error, grpcStatus) === 'unanswered';
  const cancelled = (grpcStatus === 'CANCELLED' && isCancelledGrpcCall(error)) || undefined;
  return { kind, response, grpcStatus, unansweredRpc, cancelled };
}

/** Nest's, which is thrown by a handler that is already running. */
const isHttpException = (error: object): boolean => typeof field(error, 'getStatus') === 'function';

function failedResponse(error: object, status: number, row: Row | undefined): Meaning {
  let response = responseOf(error, status);
  if (response && row?.retryAfterMs) {
    response = { ...response, retryAfterMs: response.retryAfterMs ?? row.retryAfterMs };
  }
  const signals = response ?? { ...NO_SIGNALS, status };
  const turnedAway = !isHttpException(error) && wasTurnedAway(signals);
  const byStatus = responseKind(signals);
  // A 409 that forbids a retry is a real conflict, whatever its SDK does with other ones.
  const kind = signals.vetoed && byStatus === 'permanent' ? byStatus : (row?.kind ?? byStatus);
  return { kind, status, response, turnedAway, yieldsTo: row?.yieldsTo };
}
