import { field, textField } from '../field.js';
import { has, type Row } from '../row.js';

const THROTTLED = { kind: 'transient', beatsStatus: true } as const;
const ABORTED = { kind: 'permanent', aborted: true } as const;
const NO_CONNECTION = { kind: 'transient', yieldsTo: 'cause' } as const;

const AWS_THROTTLES = `
  Throttling ThrottlingException ThrottledException RequestThrottled RequestThrottledException
  TooManyRequestsException ProvisionedThroughputExceededException RequestLimitExceeded SlowDown
  BandwidthLimitExceeded LimitExceededException EC2ThrottledException PriorRequestNotComplete`;

const isCertificateFault = (error: unknown): boolean =>
  has('meta')(error) && textField(error, 'message').includes('certificate');

/** The SDKs of web APIs. Their other errors are judged by status and headers, like any response. */
export const API_ERRORS: Row[] = [
  // AWS, which sends most of these with status 400
  { name: AWS_THROTTLES, code: AWS_THROTTLES, awsAdvice: 'throttled', ...THROTTLED },
  {
    name: `
      RequestTimeout RequestTimeoutException TransactionInProgressException
      TransactionConflictException`,
    awsAdvice: 'retry',
    kind: 'transient',
    beatsStatus: true,
  },

  // Google, which sends these with status 403
  { bodyCode: /^(?:\w*[rR]ateLimitExceeded|RATE_LIMIT_EXCEEDED)$/, ...THROTTLED },

  // Octokit. GitHub asks for a minute's wait where it names none.
  {
    message: /^You have (?:exceeded a secondary rate limit|triggered an abuse detection)/,
    ...THROTTLED,
    retryAfterMs: 60_000,
  },
  {
    // It makes up a 500 for a request that got no response.
    name: 'HttpError',
    only: (error) =>
      field(error, 'status') === 500 && !field(error, 'response') && !!field(error, 'request'),
    ...NO_CONNECTION,
    beatsStatus: true,
  },

  // Stripe, which sends some rate limits with status 400
  { type: 'StripeRateLimitError', ...THROTTLED },
  { type: 'StripeConnectionError', ...NO_CONNECTION },
  { type: 'StripeSignatureVerificationError', kind: 'permanent' },

  // Stripe, OpenAI and Anthropic retry a 409: a key or a lock that another request holds.
  { httpStatus: '409', only: has('rawType', 'requestID'), kind: 'transient', beatsStatus: true },

  // OpenAI and Anthropic
  {
    // A 429 that lasts until someone pays.
    code: 'insufficient_quota',
    type: 'insufficient_quota',
    bodyCode: 'insufficient_quota',
    kind: 'permanent',
    beatsStatus: true,
  },
  { name: 'APIUserAbortError', className: 'APIUserAbortError', ...ABORTED },
  { message: ['Request was aborted.'], only: has('requestID', 'request_id'), ...ABORTED },
  {
    name: 'APIConnectionError APIConnectionTimeoutError',
    className: 'APIConnectionError',
    message: ['Connection error.', 'Request timed out.'],
    ...NO_CONNECTION,
  },
  // In the middle of a stream these have no status.
  {
    type: 'overloaded_error rate_limit_error timeout_error api_error server_error',
    code: 'rate_limit_exceeded',
    kind: 'transient',
  },

  // Azure
  { code: 'REQUEST_SEND_ERROR', ...NO_CONNECTION },

  // Elasticsearch, which keeps only the message of the error beneath
  { message: /^The content length \(\d+\) is bigger than/, kind: 'permanent' },
  { name: 'RequestAbortedError', only: has('meta'), ...ABORTED },
  { name: 'ProductNotSupportedError', kind: 'permanent' },
  { name: 'ConnectionError', only: isCertificateFault, kind: 'permanent' },
  { name: 'ConnectionError NoLivingConnectionsError', ...NO_CONNECTION },
];
