import { METHODS } from 'node:http';
import { field, isObject, numberField, readFields, text, textField, type Thrown } from './field.js';
import { headerValues } from './headers.js';
import { readResponseSignals, type ResponseSignals } from './response-signals.js';
import { words } from './row.js';
import type { Kind, Classification } from './classification.js';

// Where HTTP clients and SDKs leave the request and the response on their errors.

/** The status of a response, or of an exception that stands for one. */
export function statusOf(error: unknown): number | undefined {
  return readFields(error, readStatus);
}

function readStatus(error: Thrown): number | undefined {
  return (
    failedStatus(error.status) ??
    failedStatus(error.statusCode) ??
    failedStatus(field(error.response, 'status')) ??
    failedStatus(field(error.response, 'statusCode')) ??
    failedStatus(field(error.$metadata, 'httpStatusCode')) ??
    // A Response that was returned. On an error, a 2xx is not what went wrong.
    (error.ok === true ? numberField(error, 'status') : undefined)
  );
}

function failedStatus(status: unknown): number | undefined {
  const isWhole = typeof status === 'number' && Number.isInteger(status);
  return isWhole && status >= 300 && status < 600 ? status : undefined;
}

/** Undefined for an exception that was made here, such as Nest's: it has no headers. */
export function responseOf(error: unknown, status: number): ResponseSignals | undefined {
  const headers =
    field(field(error, 'response') ?? field(error, '$response'), 'headers') ??
    field(error, 'headers');
  return isObject(headers) ? readResponseSignals(status, headers) : undefined;
}

export function statusKind(status: number, retryAfterMs: number | undefined): Kind {
  if (status >= 500) return status === 501 || status === 505 ? 'permanent' : 'transient';
  // A lock that will be released, or a rate limit, as GitHub reports it.
  if (status === 409 || status === 403)
    return retryAfterMs === undefined ? 'permanent' : 'transient';
  return status === 408 || status === 425 || status === 429 ? 'transient' : 'permanent';
}

/** An earlier request came before the one that failed: a redirect, or the client's own retry. */
export function followsEarlierRequest(error: unknown): boolean {
  const request = field(error, 'request');
  const counts = [
    field(field(request, '_redirectable') ?? request, '_redirectCount'), // axios
    field(field(request, 'redirectUrls'), 'length'), // got
    field(request, 'retryCount'), // got
  ];
  return (
    counts.some((count) => typeof count === 'number' && count > 0) ||
    field(field(error, 'response') ?? error, 'redirected') === true || // fetch, ky
    (numberField(field(error, '$metadata'), 'attempts') ?? 1) > 1 || // AWS
    textField(error, 'message').includes('. Request was retried ') // Stripe
  );
}

/**
 * The methods that IANA lists as idempotent, and CONNECT: it only opens a tunnel through a proxy,
 * and what is sent through that is judged by its own method.
 */
const REPEATABLE_METHODS = new Set(
  words(`
    GET HEAD OPTIONS TRACE PUT DELETE QUERY PRI CONNECT
    ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT COPY LABEL LINK MERGE MKACTIVITY MKCALENDAR MKCOL
    MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND
    UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL`),
);

const LONGEST_URL = 8192;

const HTTP_METHODS = new Set(METHODS);

export function isWrite(method: string): boolean {
  return !REPEATABLE_METHODS.has(method.toUpperCase());
}

/** The write, such as a POST, that the error is about, whether or not it ran. */
export function writeOf(error: unknown): Classification['write'] {
  const requests = readFields(error, ({ config, request, options }) => [config, request, options]);
  for (const request of requests ?? []) {
    const method = textField(request, 'method');
    // The request on a JSON-RPC client's error has a `method` too, such as 'eth_call'.
    if (method === '' || !HTTP_METHODS.has(method.toUpperCase())) continue;
    if (!isWrite(method) && !beganAsWrite(error)) return undefined;
    const key = keyAmong((name) => headerValues(field(request, 'headers'), name)[0]);
    return { kind: 'http', key, url: urlOf(request) };
  }
  return undefined;
}

/** The key by which a server knows a repeat. `webhook-id` is that of Standard Webhooks. */
export function keyAmong(header: (name: string) => string | undefined): string | undefined {
  return header('idempotency-key') ?? header('webhook-id');
}

/** axios keeps the start of a relative URL in `baseURL`, and got's is a URL object. */
function urlOf(request: unknown): string {
  const given = field(request, 'url');
  const url = text(field(given, 'href') ?? given, LONGEST_URL);
  const base = textField(request, 'baseURL', LONGEST_URL);
  return URL.canParse(url) ? url : `${base.replace(/\/$/, '')}/${url.replace(/^\//, '')}`;
}

/** got forgets the method that a 303 turned into GET. The 303, or the type of the lost body, is left. */
function beganAsWrite(error: unknown): boolean {
  if (!numberField(field(field(error, 'request'), 'redirectUrls'), 'length')) return false;
  const options = field(error, 'options');
  const hadBody = headerValues(field(options, 'headers'), 'content-type').length > 0;
  return field(options, 'method') === 'GET' && (hadBody || statusOf(error) === 303);
}
