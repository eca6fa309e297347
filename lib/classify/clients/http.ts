import { field, textField } from '../field.js';
import { anyOf, type Row } from '../row.js';

const isAboutJson = (error: unknown): boolean => textField(error, 'message').includes('JSON');

/** The JSON came from a response, not from the app's own `JSON.parse`. */
const isDamagedBody = (error: unknown): boolean =>
  isAboutJson(error) &&
  (field(error, 'code') === 'ERR_BODY_PARSE_FAILURE' || // got
    field(error, 'code') === 'ERR_BAD_RESPONSE' || // axios
    field(error, '$metadata') !== undefined || // AWS
    /^Unexpected end of JSON|^Unterminated string in JSON/.test(textField(error, 'message')) ||
    /parseJSONFromBytes|[\\/]Ky\.[jt]s/.test(textField(error, 'stack'))); // `json()` of fetch and ky

/** fetch, undici, axios, got and ky, where they have no failed response to show. */
export const HTTP_CLIENT_ERRORS: Row[] = [
  { name: 'AbortError', code: 'ERR_CANCELED UND_ERR_ABORTED', kind: 'permanent', aborted: true },

  // fetch and undici
  {
    message: ['fetch failed', 'terminated'],
    only: (error) => field(error, 'name') === 'TypeError',
    kind: 'transient',
    yieldsTo: 'cause',
  },
  { code: 'UND_ERR_CONNECT_TIMEOUT', kind: 'transient', unsent: true },
  {
    code: `
      UND_ERR_SOCKET UND_ERR_HEADERS_TIMEOUT UND_ERR_BODY_TIMEOUT
      UND_ERR_RES_CONTENT_LENGTH_MISMATCH`,
    kind: 'transient',
  },
  { message: ['bad port', 'unknown scheme'], kind: 'permanent', unsent: true },
  {
    code: `
      UND_ERR_INVALID_ARG UND_ERR_NOT_SUPPORTED UND_ERR_REQ_CONTENT_LENGTH_MISMATCH
      UND_ERR_HEADERS_OVERFLOW UND_ERR_RES_EXCEEDED_MAX_SIZE`,
    message: ['redirect count exceeded', 'unexpected redirect'],
    kind: 'permanent',
  },

  // axios
  { code: 'ERR_NETWORK', message: ['stream has been aborted'], kind: 'transient' },
  { message: /^Unsupported protocol /, kind: 'permanent', unsent: true },
  {
    code: `
      ERR_BAD_OPTION ERR_BAD_OPTION_VALUE ERR_FR_TOO_MANY_REDIRECTS ERR_FR_MAX_BODY_LENGTH_EXCEEDED`,
    message: anyOf(/^maxContentLength size of/, /^Request body larger than maxBody/),
    kind: 'permanent',
  },

  // got
  {
    message: /^Timeout awaiting '(?:lookup|connect|secureConnect)'/,
    kind: 'transient',
    unsent: true,
  },
  { code: 'ERR_UNSUPPORTED_PROTOCOL', kind: 'permanent', unsent: true },
  { code: 'ERR_TOO_MANY_REDIRECTS', kind: 'permanent' },

  // A body that is no JSON, such as a gateway's error page
  {
    name: 'SyntaxError ParseError',
    only: isDamagedBody,
    kind: 'transient',
    yieldsTo: 'lastResponse',
  },
  {
    name: 'SyntaxError ParseError',
    only: isAboutJson,
    kind: 'permanent',
    yieldsTo: 'lastResponse',
  },
];
